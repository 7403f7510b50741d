// A pair of patches arrives in boxes that scroll. Each opens at its first finding, which is what it is shown for.
import "./parts.js";

document.addEventListener("htmx:afterSettle", ({ target }) => {
  if (!target.matches(".pair")) return;
  for (const box of target.querySelectorAll(".body")) {
    const finding = box.querySelector(".finding");
    if (finding) box.scrollTop = Math.max(finding.offsetTop - 0.7 * box.clientHeight, 0);
  }
});
