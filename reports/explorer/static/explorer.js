"use strict";

const POLL_MS = 1500;
const STALE = "This page may be out of date. ";
const OPENED_UNAVAILABLE = Boolean(document.querySelector("#unavailable"));

// What the server last sent for each part of the page. Other scripts may have changed the part itself since.
const sent = new Map([...document.querySelectorAll("header > *, main > *")].map((part) => [part, part.cloneNode(true)]));
let loading = null;

function say(trouble) {
  Object.assign(document.querySelector("#trouble"), { textContent: trouble, hidden: !trouble });
}

// A part that has not changed is left alone, and so keeps its focus, its scroll and what is open in it.
function replaceChanged(parent, fresh) {
  let waiting = [...parent.children].filter((part) => sent.has(part));
  let previous = null;
  const drop = (parts) => parts.forEach((part) => (sent.delete(part), part.remove()));
  for (const part of [...fresh.children]) {
    const place = waiting.findIndex((own) => sent.get(own).isEqualNode(part));
    if (place >= 0) {
      drop(waiting.slice(0, place));
      [previous, ...waiting] = waiting.slice(place);
    } else {
      sent.set(part, part.cloneNode(true));
      if (previous) previous.after(part);
      else parent.prepend(part);
      previous = part;
    }
  }
  drop(waiting);
}

// A page that follows a live run must not take away a search that is half typed.
function keepTyping(box, typed) {
  if (!box) return;
  box.value = typed ?? box.value;
  box.setSelectionRange(box.value.length, box.value.length);
}

// Makes the page what its address gives now.
async function refresh() {
  loading?.abort();
  const own = (loading = new AbortController());
  document.body.dataset.version = ""; // so that the next poll tries again, if this fails
  try {
    const reply = await fetch(location.href, { signal: own.signal, cache: "no-store" });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (OPENED_UNAVAILABLE && reply.ok) return location.reload(); // for the page's own title and scripts
    if (OPENED_UNAVAILABLE && reply.status >= 500) return;
    if (reply.status >= 500) return say(STALE + (page.querySelector("main p") ?? page.body).textContent);
    const focused = document.activeElement.closest(".filters") && document.activeElement.name;
    const { type, value, defaultValue } = document.activeElement;
    for (const parent of ["header", "main"]) replaceChanged(document.querySelector(parent), page.querySelector(parent));
    const form = document.querySelector(".filters");
    form?.reset();
    if (focused) form?.elements[focused]?.focus();
    if (focused && type === "search") keepTyping(form?.elements[focused], value === defaultValue ? null : value);
    document.body.dataset.version = page.body.dataset.version;
    say("");
    document.dispatchEvent(new Event("refreshed"));
  } catch {
    if (!own.signal.aborted) say(`${STALE}The explorer does not answer.`);
  } finally {
    if (loading === own) loading = null;
  }
}

async function followChanges() {
  const started = performance.now();
  if (!document.hidden && !loading) {
    const reply = await fetch(document.body.dataset.watch, { cache: "no-store" }).catch(() => null);
    const isCurrent = reply?.ok && (await reply.text().catch(() => null)) === document.body.dataset.version;
    if (!isCurrent && !loading) await refresh();
  }
  // A large run takes seconds to count, and meanwhile cannot be written to.
  setTimeout(followChanges, Math.max(POLL_MS, 4 * (performance.now() - started)));
}

// The address is the one record of the filters. The controls and the gallery both follow it.
function followFilters() {
  let keyed = null; // the control that keys are stepping through
  let stepped = null; // and, once they have changed it, the same: its further steps are one entry of the history
  document.addEventListener("keydown", (event) => (keyed = event.target.name));
  document.addEventListener("pointerdown", () => (keyed = stepped = null));
  function follow(event) {
    const { target } = event;
    const form = target.closest(".filters");
    if (!form) return;
    event.preventDefault();
    const filters = new FormData(form);
    if (!filters.has("cell")) filters.delete("row");
    if (!filters.get("risk")) filters.delete("coverage");
    const address = `?${new URLSearchParams([...filters].filter(([, value]) => value))}`;
    if (address === location.search) return;
    history[stepped === target.name ? "replaceState" : "pushState"](null, "", address);
    stepped = target.matches("select") ? keyed : null;
    refresh();
  }
  for (const type of ["change", "submit", "search"]) document.addEventListener(type, follow, true);
  addEventListener("popstate", () => {
    stepped = null;
    refresh();
  });
  addEventListener("pageshow", () => document.querySelectorAll(".filters, .request, #beside").forEach((form) => form.reset()));
}

function followKeys() {
  const sides = { ArrowLeft: "prev", k: "prev", ArrowRight: "next", j: "next" };
  document.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || event.target.closest("input, select")) return;
    if (event.key in sides) document.querySelector(`a[rel=${sides[event.key]}]`)?.click();
  });
}

followFilters();
followKeys();
followChanges();
