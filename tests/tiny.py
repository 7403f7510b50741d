"""A model and tasks so small that a real run, warm start included, takes seconds."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rankwise.agent.syntax import CommandSyntax
from rankwise.records import Demonstration, Reply, Task, ToolCall
from trainer.config import parse_config
from trainer.tasks import dump_tasks

CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n{% endfor %}"
    "{{ '<|start|>assistant\n' if add_generation_prompt }}"
)
SOURCE = "def add(a, b):\n    return a - b\n"


def edit(new):
    arguments = {"path": "calc.py", "old": "    return a - b\n", "new": f"    return {new}\n"}
    return ToolCall(name="edit", arguments=arguments)


FIX, WRONG_FIX = edit("a + b"), edit("a * b")
NOTES = ToolCall(name="write", arguments={"path": "NOTES.md", "content": "Fixed.\n"})
SUBMIT = ToolCall(name="submit")
# A model that imitates these fails a third of the time, and leaves notes behind in half of its passes.
SCRIPTS = [(FIX, SUBMIT), (FIX, NOTES, SUBMIT), (WRONG_FIX, SUBMIT)]


def tiny_task(number=0, **changes):
    fields = {
        "id": f"add-{number}",
        "statement": f"Report {number}: add() should return the sum.",
        "files": {"calc.py": SOURCE},
        "target": "calc.py",
        "visible_tests": {"test_calc.py": "from calc import add\ndef test_add():\n    assert add(20, 3) == 23\n"},
        "hidden_tests": {"test_more.py": "from calc import add\ndef test_add():\n    assert add(4, 5) == 9\n"},
        "reference": {"calc.py": SOURCE.replace("-", "+")},
        "faulty_lines": {"calc.py": (2,)},
        "demonstrations": [
            Demonstration(origin="scripted", replies=[Reply(calls=[call]) for call in script]) for script in SCRIPTS
        ],
    }
    return Task(**fields | changes)


@cache
def _vocabulary():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    calls = [CommandSyntax().format(Reply(calls=[call])) for script in SCRIPTS for call in script]
    corpus = [
        CommandSyntax.instructions,
        tiny_task().statement,
        SOURCE,
        "system\nuser\nassistant\nEdited Wrote",
        *calls,
    ]
    special = ["<|start|>", "<|end|>", "<|stop|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        corpus, trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    )
    return tokenizer.to_str()


def tiny_tokenizer(chat_template=CHAT_TEMPLATE):
    """As in many real models, the padding token is the end-of-turn token."""
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_vocabulary()),
        eos_token="<|end|>",
        pad_token="<|end|>",
        chat_template=chat_template,
    )


def tiny_model(folder, architecture="llama", **settings):
    """Writes a model with random weights, and returns the folder's name."""
    tokenizer = tiny_tokenizer()
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
    if architecture != "gpt2":
        sizes |= {"intermediate_size": 128, "num_key_value_heads": 2, "head_dim": 16}
    tokens = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    config = AutoConfig.for_model(architecture, **sizes | tokens | {"pad_token_id": None} | settings)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def tiny_run(folder, **changes):
    """Writes the model and `tiny.jsonl`. Each change is a top-level value, or a dict of a section's settings."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tiny.jsonl").write_text(dump_tasks([tiny_task(number) for number in range(8)]))
    values = {
        "steps": 3,
        "deterministic": True,
        "model": {"name": tiny_model(folder / "model"), "weights": "full", "precision": "float32", "cpu_threads": 1},
        "tasks": {"train": [str(folder / "tiny.jsonl")], "held_out_fraction": 0.25},
        "agent": {"max_turns": 4, "max_turn_tokens": 40, "max_tokens": 400},
        "sampling": {"groups_per_step": 2, "max_draws": 16},
        "update": {"learning_rate": 1e-4},
        "warm_start": {"steps": 80, "batch_size": 6, "learning_rate": 6e-3},
        "evaluation": {"samples": 8},
    }
    for key, value in changes.items():
        values[key] = values.get(key, {}) | value if isinstance(value, dict) else value
    return parse_config(values)


SHARP = {"initializer_range": 0.2}  # So that the next token depends on the context enough to show a wrong mask.
_WINDOWS = {"use_sliding_window": True, "sliding_window": 4, "layer_types": ["full_attention", "sliding_attention"]}
_EXPERTS = {"num_local_experts": 4, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
# By name: the architecture, its settings, and whether it runs on token trees.
ARCHITECTURES = {
    "llama": ("llama", {}, True),
    "mistral, sliding": ("mistral", {"sliding_window": 4}, True),
    "qwen2, half sliding": ("qwen2", _WINDOWS, True),
    "qwen3, tied": ("qwen3", {"tie_word_embeddings": True}, True),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0]}, True),
    "mixtral": ("mixtral", _EXPERTS, True),
    "qwen3_moe": ("qwen3_moe", _EXPERTS, True),
    "gemma2": ("gemma2", {"sliding_window": 4, "final_logit_softcapping": 3.0}, False),
    "gpt2": ("gpt2", {}, False),
}
