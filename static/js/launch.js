// Tells the server what was edited in the new-run form, so that it can bring the fields and the TOML in line.
import { closeDraft, forgetDraft, hasDraft, saveDraft } from "./drafts.js";

const form = document.getElementById("launch");
const file = document.getElementById("toml-file");
const { editing, edited, toml_then: tomlThen } = form.elements;
let editedSinceRequest = false;

function check() {
  editedSinceRequest = true;
  form.dispatchEvent(new Event("edited"));
}

/** `edited` names the fields whose edits are not in the TOML yet. */
function noteEditOf(name) {
  editing.value = name;
  if (name === "toml") return;
  if (!edited.value.split(" ").includes(name)) edited.value += ` ${name}`;
  tomlThen.value = form.elements.toml.value;
}

async function readText(blob) {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  const encoding = { 0xff: "utf-16le", 0xfe: "utf-16be" }[bytes[0]] ?? "utf-8";
  return new TextDecoder(encoding).decode(bytes);
}

form.addEventListener("input", ({ target }) => {
  const name = target.closest("[data-setting]")?.dataset.setting ?? target.name; // A setting may have rows of fields.
  if (!name || name === "name") return;
  if (!["sweep", "seeds"].includes(name)) noteEditOf(name); // Those two belong to neither side.
  check();
});
// A model's name is looked up once it is typed in full.
form.addEventListener("change", ({ target }) => {
  if (target.name !== "model.name") return;
  editing.value = "";
  check();
});

// An answer to older input would undo what was typed since.
form.addEventListener("htmx:beforeRequest", () => (editedSinceRequest = false));
form.addEventListener("htmx:beforeOnLoad", (event) => editedSinceRequest && event.preventDefault());
form.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (!detail.successful || editedSinceRequest) return;
  edited.value = document.getElementById("waiting")?.dataset.fields ?? "";
  saveDraft();
});

form.addEventListener("click", (event) => {
  const link = event.target.closest("[data-preset]");
  if (!link) return;
  if (hasDraft() && !confirm(`Replace what you typed with the ${link.dataset.preset} preset?`)) return event.preventDefault();
  link.href === location.href ? forgetDraft() : closeDraft();
});

form.addEventListener("click", ({ target }) => {
  const rows = target.closest("[data-setting]");
  if (target.matches("[data-add-row]")) {
    const row = rows.querySelector("template").content.firstElementChild.cloneNode(true);
    const key = Math.random().toString(36).slice(2);
    for (const field of row.querySelectorAll("[name]")) field.name = field.name.replace("ROW", key);
    target.before(row);
    row.querySelector("input").focus();
  } else if (target.matches("[data-remove-row]")) {
    target.parentElement.remove();
    const add = rows.querySelector("[data-add-row]");
    add.focus();
    add.dispatchEvent(new Event("input", { bubbles: true }));
  }
});

document.getElementById("open-toml").addEventListener("click", () => {
  if (!hasDraft() || confirm("Replace the settings that you typed with those of a file?")) file.click();
});
file.addEventListener("change", async () => {
  form.elements.toml.value = await readText(file.files[0]);
  file.value = edited.value = "";
  form.elements.toml.dispatchEvent(new Event("input", { bubbles: true }));
});

edited.disabled = false;
if (document.getElementById("discard-draft")) document.addEventListener("DOMContentLoaded", check);
