"""A data set on Hugging Face, named as hf:OWNER/NAME, or hf:OWNER/NAME/FOLDER for one of its configurations."""

from pathlib import Path, PurePosixPath

from rankwise.errors import InputError
from trainer.files import Source
from trainer.tasks.splits import is_table, split_of

PREFIX = "hf:"


def hub_sources(name: str) -> list[Source]:
    from huggingface_hub import errors, hf_hub_download, list_repo_files  # Slow to load, and few commands need it.

    parts = name.removeprefix(PREFIX).strip("/ ").removeprefix("datasets/").split("/")
    repository, within = "/".join(parts[:2]), PurePosixPath(*parts[2:])
    try:
        listed = map(PurePosixPath, sorted(list_repo_files(repository, repo_type="dataset")))
        files = [file for file in listed if file.is_relative_to(within) and is_table(file.name)]
        _check(name, files)
        paths = [Path(hf_hub_download(repository, str(file), repo_type="dataset")) for file in files]
    except errors.GatedRepoError:
        raise InputError(f"{name} is gated. Accept its terms on Hugging Face, and set HF_TOKEN.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(f"Hugging Face has no data set {repository}. If it is private, set HF_TOKEN.") from None
    except InputError:
        raise
    except Exception as error:  # Offline, slow or behind a proxy, each with errors of its own.
        raise InputError(f"{name} cannot be fetched from Hugging Face: {str(error).partition(chr(10))[0]}") from None
    return [Source.of_file(path, f"{PREFIX}{repository}/{file}", file) for path, file in zip(paths, files, strict=True)]


def _check(name: str, files: list[PurePosixPath]) -> None:
    if not files:
        raise InputError(f"{name} has no Parquet, JSON or CSV file. A data set that needs a script cannot be read.")
    folders = sorted({str(file.parent) for file in files if not split_of(PurePosixPath(file.parent.name))})
    if len(folders) > 1:
        raise InputError(f"{name} has several parts: {', '.join(folders[:12])}. Name one, as in {name}/{folders[-1]}.")
