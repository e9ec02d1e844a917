"use strict";
// Local times, and what makes a form behave as people expect. The page works without it.
(() => {
  const format = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

  function showLocalTimes() {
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
