"use strict";

const POLL_MS = 3000;

function followProgress() {
  const meters = document.querySelectorAll(".progress");
  if (!meters.length) return;
  setInterval(async () => {
    const reply = await fetch("/progress").catch(() => null);
    if (!reply?.ok) return; // a writer has the file; the next poll will do
    const runs = await reply.json();
    for (const meter of meters) {
      const state = runs[meter.dataset.run];
      if (!state) continue;
      Object.assign(meter.querySelector("progress"), { max: state.n, value: state.finished });
      const failed = state.failed ? `, ${state.failed} requests failed` : "";
      meter.querySelector("span").textContent = `${state.finished}/${state.n} samples${failed}${state.complete ? "" : ", incomplete"}`;
    }
  }, POLL_MS);
}

function followFilters() {
  const form = document.querySelector(".filters");
  form?.addEventListener("change", () => {
    location.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  });
}

function followKeys() {
  const sides = { ArrowLeft: "prev", k: "prev", ArrowRight: "next", j: "next" };
  document.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || event.target.closest("input, select")) return;
    if (event.key in sides) document.querySelector(`a[rel=${sides[event.key]}]`)?.click();
  });
}

followProgress();
followFilters();
followKeys();
