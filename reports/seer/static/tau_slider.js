"use strict";

// The address holds tau, since the slider's own value is rounded to its steps.
function followSlider() {
  const find = (selector) => document.querySelector(selector);
  let latest = 0;

  async function rowAt(tau) {
    const reply = await fetch(`${find("#tau").dataset.source}&tau=${encodeURIComponent(tau)}`).catch(() => null);
    if (reply?.ok) return reply.json();
    const page = reply && new DOMParser().parseFromString(await reply.text(), "text/html");
    throw new Error(page?.querySelector("main p")?.textContent ?? "The explorer does not answer.");
  }

  async function show() {
    if (!find("#tau")) return;
    const tau = new URLSearchParams(location.search).get("tau") || find("#tau").dataset.own;
    const turn = ++latest;
    find("#tau").value = tau;
    const row = await rowAt(tau).catch((error) => error);
    if (turn !== latest) return; // it has moved on since
    const hasFailed = row instanceof Error;
    find("#at-slider").hidden = hasFailed;
    find("#slider-trouble").hidden = !hasFailed;
    if (hasFailed) {
      find("#slider-trouble").textContent = `There are no numbers for tau ${tau}. ${row.message}`;
      return;
    }
    find("#precision").hidden = !row.links.geometry_precision;
    for (const cell of document.querySelectorAll("[data-sweep]")) cell.textContent = row[cell.dataset.sweep];
    for (const link of document.querySelectorAll("[data-opens]")) {
      if (row.links[link.dataset.opens]) link.href = row.links[link.dataset.opens];
      else link.removeAttribute("href");
    }
  }

  document.addEventListener("input", ({ target }) => {
    if (target.id !== "tau") return;
    const url = new URL(location);
    url.searchParams.set("tau", target.value);
    history.replaceState(null, "", url);
    show();
  });
  document.addEventListener("refreshed", show);
  addEventListener("pageshow", show);
}

followSlider();
