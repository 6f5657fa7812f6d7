"use strict";

function followSlider() {
  const slider = document.querySelector("#tau");
  const show = async () => {
    const tau = slider.value;
    const reply = await fetch(`${slider.dataset.source}&tau=${tau}`);
    if (!reply.ok) return;
    const row = await reply.json();
    if (tau !== slider.value) return; // it has moved on since
    for (const cell of document.querySelectorAll("[data-sweep]")) cell.textContent = row[cell.dataset.sweep];
    document.querySelector("#at-tau").href = `${slider.dataset.gallery}&tau=${tau}&outcome=right`;
  };
  slider.addEventListener("input", () => {
    const url = new URL(location);
    url.searchParams.set("tau", slider.value);
    history.replaceState(null, "", url);
    show();
  });
  show();
}

followSlider();
