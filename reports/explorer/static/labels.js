// Labelling the sample whose page is open. Events are caught on the document, since the page replaces its contents.
(() => {
  "use strict";

  const one = (selector) => document.querySelector(selector);
  const tell = (line, problem) => Object.assign(line, { textContent: problem ? `Not saved. ${problem}` : "", hidden: !problem });

  let queue = Promise.resolve(); // one write at a time, so that the last key pressed stands
  let unsaved = 0;
  let isLeaving = false; // a key pressed now is meant for the next sample, and must not label this one

  async function post(change) {
    const { action, dataset, id } = one("#label-forms").dataset;
    try {
      const reply = await fetch(action, { method: "POST", body: new URLSearchParams({ dataset, id, ...change }) });
      return reply.ok ? "" : (await reply.json()).problem;
    } catch {
      return "The explorer does not answer.";
    }
  }

  // Gives what went wrong, or nothing.
  function save(change) {
    unsaved += 1;
    queue = queue.then(async () => {
      const problem = await post(change);
      unsaved -= 1;
      if (problem) isLeaving = false;
      if (!unsaved && !isLeaving) refresh();
      return problem;
    });
    return queue;
  }

  async function toggle(button) {
    const isOn = button.ariaPressed === "true";
    const { label } = button.dataset;
    const alike = [...document.querySelectorAll("#labels .label")].filter((each) => each.dataset.label === label);
    const before = alike.map((each) => each.ariaPressed);
    for (const each of alike) each.ariaPressed = String(each === button && !isOn);
    const problem = await save(isOn ? { remove: label } : { label: `${label}=${button.value}` });
    if (problem) alike.forEach((each, place) => (each.ariaPressed = before[place]));
    tell(one("#label-trouble"), problem);
  }

  async function exclude(button) {
    const before = button.ariaPressed;
    button.ariaPressed = String(before !== "true");
    const problem = await save({ exclude: button.ariaPressed });
    if (problem) button.ariaPressed = before;
    tell(one("#label-trouble"), problem);
  }

  function open(form) {
    const field = form.elements[0];
    field.value = field.name === "note" ? one("#labels").dataset.note : "";
    tell(form.querySelector(".warning"), "");
    form.closest("dialog").showModal();
  }

  document.addEventListener("click", (event) => {
    const button = event.target.closest("#labels button, #label-forms .cancel");
    const link = event.target.closest("a[href]");
    if (link?.rel && !event.ctrlKey && !event.metaKey && !event.shiftKey) isLeaving = true;
    if (button?.matches(".cancel")) button.closest("dialog").close();
    else if (button?.dataset.opens) open(one(`#${button.dataset.opens}`));
    else if (button?.id === "exclude") exclude(button);
    else if (button) toggle(button);
    else if (link && unsaved) {
      event.preventDefault(); // the next sample waits, so that a failure is seen
      queue.then((problem) => problem || link.click());
    }
  });

  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!form.closest("#label-forms")) return;
    event.preventDefault();
    const dialog = form.closest("dialog");
    dialog.close();
    const problem = await save(Object.fromEntries(new FormData(form)));
    tell(form.querySelector(".warning"), problem);
    if (problem) dialog.showModal(); // with what was typed
  });

  function onKey(event) {
    if (one("#label-forms dialog[open]")) {
      event.stopPropagation(); // j and k are letters here
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.matches("textarea")) return;
      event.preventDefault();
      return event.target.form.requestSubmit();
    }
    if (event.altKey || event.ctrlKey || event.metaKey || event.repeat) return;
    if (event.target.closest("input, select, textarea") || one("dialog[open]")) return;
    const button = [...document.querySelectorAll("#labels [data-key]")].find((each) => each.dataset.key === event.key.toLowerCase());
    if (!button) return;
    event.preventDefault();
    if (!isLeaving) button.click();
  }

  addEventListener("keydown", onKey, true);
  addEventListener("pageshow", (event) => {
    isLeaving = false;
    if (event.persisted) refresh();
  });
  addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
})();
