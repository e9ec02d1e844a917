"use strict";
// Keeps what is typed in a form through a reload, in this tab only, until the server has taken it.
(() => {
  const FIELDS = "form[method=post] :is(textarea, select, input:not([type]), input[type=number])";

  // A card has one id on every screen, and no other call ever gets it.
  const nameOf = (field) => `draft ${field.closest(".waits")?.id ?? field.form.action} ${field.name}`;

  // A browser may have its storage turned off or full. The page then works without drafts.
  function withStorage(use) {
    try {
      use(sessionStorage);
    } catch (error) {
      if (!(error instanceof DOMException)) throw error;
    }
  }

  const seen = new WeakSet();

  function restore(storage) {
    for (const field of document.querySelectorAll(FIELDS)) {
      const draft = seen.has(field) ? null : storage.getItem(nameOf(field));
      if (draft !== null) field.value = draft;
      seen.add(field);
    }
  }

  for (const name of ["DOMContentLoaded", "refreshed"]) {
    document.addEventListener(name, () => withStorage(restore));
  }

  document.addEventListener("input", ({ target }) => {
    if (target.matches(FIELDS)) withStorage((storage) => storage.setItem(nameOf(target), target.value));
  });

  document.addEventListener("taken", ({ target: form }) => {
    for (const field of form.querySelectorAll(FIELDS)) {
      withStorage((storage) => storage.removeItem(nameOf(field)));
    }
  });

  // Whoever signs in next must not find them.
  document.addEventListener("submit", ({ target: form }) => {
    if (form.closest("nav")) withStorage((storage) => storage.clear());
  });
})();
