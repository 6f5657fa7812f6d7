// Enlarging images, clipping long text, and the samples that are ticked for a figure.
// Events are caught on the document, since a page that follows its run replaces its contents.
(() => {
  "use strict";

  const one = (selector) => document.querySelector(selector);
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const made = (tag, properties) => Object.assign(document.createElement(tag), properties);

  function on(type, selector, act) {
    document.addEventListener(type, (event) => {
      const target = event.target.closest?.(selector);
      if (target) act(target, event);
    });
  }

  function enlarge(button) {
    const layers = all("img, svg", button.closest(".enlarges")).map((layer) => layer.cloneNode(true));
    for (const image of layers.filter((layer) => layer.src)) {
      const whole = new URL(image.src);
      whole.searchParams.delete("small");
      image.src = whole;
    }
    one("#enlarged .picture").replaceChildren(...layers);
    one("#enlarged-caption").textContent = button.dataset.caption;
    one("#enlarged").showModal();
  }

  // Only what overflows gets a button. A folded part has no size until it is opened.
  const clipping = new ResizeObserver((entries) => {
    for (const { target } of entries) {
      if (target.scrollHeight <= target.clientHeight + 2 || target.nextElementSibling?.matches(".more")) continue;
      target.after(made("button", { type: "button", className: "more", textContent: "Show all", ariaExpanded: "false" }));
    }
  });

  function toggleClip(button) {
    const isClipped = button.previousElementSibling.classList.toggle("clipped");
    Object.assign(button, { textContent: isClipped ? "Show all" : "Show less", ariaExpanded: String(!isClipped) });
  }

  const ticked = () => JSON.parse(localStorage.getItem(one("#figure").dataset.key) ?? "[]");

  function keep(ids) {
    localStorage.setItem(one("#figure").dataset.key, JSON.stringify(ids));
    showTicked();
  }

  // A choice holds while the page's own stays the same, so that the figure follows a page that is put beside another run.
  const choiceKey = (select) => `${select.form.dataset.key} ${select.name} ${select.querySelector("[selected]")?.value ?? ""}`;

  function showChoice(select) {
    const chosen = localStorage.getItem(choiceKey(select));
    if ([...select.options].some((option) => option.value === chosen)) select.value = chosen;
  }

  function chip(id) {
    const item = made("li", { className: "tag" });
    item.append(
      made("input", { type: "hidden", name: "id", value: id }),
      made("span", { textContent: id, title: id }),
      made("button", { type: "button", value: id, textContent: "×", ariaLabel: `Take ${id} out of the figure` }),
    );
    return item;
  }

  function showTicked() {
    const tray = one("#figure");
    if (!tray) return;
    const ids = ticked();
    const isFull = ids.length >= tray.dataset.most;
    for (const box of all(".tick")) {
      box.checked = ids.includes(box.value);
      box.disabled = isFull && !box.checked;
    }
    all("select", tray).forEach(showChoice);
    tray.hidden = !ids.length;
    tray.querySelector("b").textContent = `A figure of ${ids.length} sample${ids.length === 1 ? "" : "s"}${isFull ? ", which is the most" : ""}`;
    tray.querySelector("ol").replaceChildren(...ids.map(chip));
  }

  function start() {
    for (const text of all(".clips")) {
      text.classList.replace("clips", "clipped");
      clipping.observe(text);
    }
    showTicked();
  }

  on("click", ".enlarge", enlarge);
  on("click", "#enlarged", (dialog) => dialog.close());
  on("click", ".more", toggleClip);
  on("change", ".tick", (box) => keep([...ticked().filter((id) => id !== box.value), ...(box.checked ? [box.value] : [])]));
  on("click", ".steps .tick", (box, click) => click.detail && box.blur()); // so that the arrow keys go on stepping
  on("click", "#figure li button", (button) => keep(ticked().filter((id) => id !== button.value)));
  on("change", "#figure select", (select) => localStorage.setItem(choiceKey(select), select.value));
  on("click", "#figure .clear", () => keep([]));
  on("mouseover", ".few-lines", (text) => {
    if (text.scrollHeight > text.clientHeight + 2) text.title = text.textContent.trim();
  });
  // The arrow keys must not step the page behind an enlarged image.
  addEventListener("keydown", (event) => one("#enlarged[open]") && event.stopPropagation(), true);
  addEventListener("pageshow", showTicked);
  addEventListener("storage", showTicked);
  new MutationObserver(start).observe(one("main"), { childList: true });
  start();
})();
