"use strict";
// Local times, and what makes a form behave as people expect. The page works without it.
(() => {
  const format = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
  const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

  // As in the report, a clock time has a date unless it falls on the day that the run started.
  function showLocalClocks() {
    const started = document.querySelector("header time[data-seconds]")?.dataset.seconds * 1000;
    for (const time of document.querySelectorAll("time[data-clock]")) {
      const moment = time.dataset.clock * 1000;
      const date = day.format(moment) === day.format(started) ? "" : `${day.format(moment)} `;
      time.textContent = date + clock.format(moment);
    }
  }

  function showLocalTimes() {
    showLocalClocks();
    for (const time of document.querySelectorAll("time[data-seconds]")) {
      time.textContent = format.format(time.dataset.seconds * 1000);
    }
  }

  document.addEventListener("DOMContentLoaded", showLocalTimes);
  document.addEventListener("refreshed", showLocalTimes);

  // A one-line field is a textarea, as an input would drop the line ends of pasted text.
  document.addEventListener("keydown", (event) => {
    const isEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
    if (isEnter && event.target.matches('.fields textarea[rows="1"]')) {
      event.preventDefault();
      event.target.form.requestSubmit();
    }
  });

  document.addEventListener("submit", (event) => {
    const field = event.target.querySelector("input[data-megabytes]");
    if (!field) return;
    const size = [...field.files].reduce((sum, file) => sum + file.size, 0);
    if (size <= field.dataset.megabytes * 1e6) return;
    event.preventDefault();
    field.setCustomValidity(`The files may hold ${field.dataset.megabytes} MB in all.`);
    field.reportValidity();
    field.addEventListener("change", () => field.setCustomValidity(""), { once: true });
  });
})();
