// Keeps runs ticked while their table is replaced, and shows what can be done with them.

const form = document.getElementById("ticked");
const ticked = new Set();

function update() {
  for (const box of document.querySelectorAll("[name=run]")) box.checked = ticked.has(box.value);
  form.hidden = ticked.size === 0;
  form.querySelector("b").textContent = `${ticked.size} ticked`;
  form.querySelector("[value=compare]").disabled = ticked.size < 2;
}

document.addEventListener("change", ({ target }) => {
  if (target.name !== "run") return;
  target.checked ? ticked.add(target.value) : ticked.delete(target.value);
  update();
});
document.addEventListener("htmx:oobAfterSwap", update);
update();
