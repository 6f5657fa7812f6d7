"use strict";

// The address is the one record of the search, the filters and the ticks. `refresh` makes the list follow it.
const searchBox = () => document.querySelector("#search-runs");
let lastUsed = null; // the control that had the focus, which a refresh may replace

function change(edit, isNewStep) {
  const address = new URL(location);
  edit(address.searchParams);
  history[isNewStep ? "pushState" : "replaceState"](null, "", address);
  refresh();
}

function setFilter(name, value, isNewStep) {
  change((asked) => {
    asked.delete("page");
    if (value) asked.set(name, value);
    else asked.delete(name);
  }, isNewStep);
}

function followAddress() {
  const words = new URLSearchParams(location.search).get("q") ?? "";
  if (searchBox() && searchBox().value !== words) searchBox().value = words;
}

document.addEventListener("input", ({ target }) => {
  // A whole search is one step of the history.
  if (target === searchBox()) setFilter("q", target.value, !new URLSearchParams(location.search).has("q"));
});

document.addEventListener("change", ({ target }) => {
  if (target.name === "tick") {
    lastUsed = `[name=tick][value="${CSS.escape(target.value)}"]`;
    change((asked) => asked[target.checked ? "append" : "delete"]("tick", target.value), false);
  } else if (target.closest(".run-filters")) {
    lastUsed = `[name=${target.name}]`;
    setFilter(target.name, target.value, true);
  }
});

document.addEventListener("refreshed", () => {
  const asked = new URLSearchParams(location.search);
  for (const list of document.querySelectorAll(".run-filters select")) list.value = asked.get(list.name) ?? "";
  for (const box of document.querySelectorAll("[name=tick]")) box.checked = asked.has("tick", box.value);
  if (lastUsed && document.activeElement === document.body) document.querySelector(lastUsed)?.focus({ preventScroll: true });
  lastUsed = null;
  followAddress();
});
addEventListener("pageshow", followAddress);
