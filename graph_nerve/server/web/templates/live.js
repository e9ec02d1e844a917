"use strict";
// Keeps a screen up to date, and sends answers without leaving it. Forms work without it.
//
// A card that is on the screen never moves, changes its size or goes, unless the reader asks.
// New cards are added at the end, and one that no longer waits is only marked.
(() => {
  const LOCK_MS = 1000;
  const PATIENCE_MS = 10000;
  const { parts, seconds } = document.currentScript.dataset;
  let { version } = document.currentScript.dataset;
  const served = new Map();
  const cards = document.getElementById("cards");
  const sending = new Map(); // For each run, its latest answer that is on its way.
  const signIn = document.querySelector("#signed-out a");
  let isLeaving = false;
  let latest = 0; // Counts refreshes and answers, so that a page from before either is ignored.

  // What the reader has typed, chosen or unfolded is theirs, and not the server's.
  const callbacks = {
    beforeNodeMorphed(old, fresh) {
      if (!(old instanceof Element)) return true;
      if (old.matches("textarea, select, input:not([type=hidden])")) return old.name !== fresh.name;
      return !(old.dataset.request && old.dataset.request === fresh.dataset.request);
    },
    beforeNodeRemoved: (old) => !old.querySelector?.("textarea")?.value,
    beforeAttributeUpdated: (name) => name !== "open",
  };

  function showBanner(id) {
    for (const banner of document.querySelectorAll(".banner")) banner.hidden = banner.id !== id;
  }

  // A tap that was meant for what stood here a moment ago must not answer this card.
  function lock(card) {
    card.inert = true;
    setTimeout(() => (card.inert = false), LOCK_MS);
  }

  // The states are "open", "sending", "answered" and "gone". The mark takes up no room.
  function mark(card, state, text) {
    card.dataset.state = state;
    card.querySelector(".mark").textContent = text;
    for (const button of card.querySelectorAll("button")) button.disabled = state !== "open";
  }

  const stateOf = (card) => card.dataset.state ?? "open";

  // Says who has answered a card, and how. If the server doesn't tell, the plain mark stays.
  async function showFate(card) {
    const response = await fetch(card.dataset.fate).catch(() => null);
    if (!response?.ok || response.redirected) return;
    const { fate } = await response.json();
    if (stateOf(card) === "gone") mark(card, "gone", fate);
  }

  function updateCards(fresh) {
    const unseen = new Map([...fresh.children].map((card) => [card.id, card]));
    const later = fresh.dataset.later.split(" ");
    for (const card of cards.children) {
      const current = unseen.get(card.id);
      unseen.delete(card.id);
      if (current) {
        card.querySelector(".waited").textContent = current.querySelector(".waited").textContent;
        if (["answered", "gone"].includes(stateOf(card))) mark(card, "open", "");
      } else if (stateOf(card) === "open" && !later.includes(card.dataset.run)) {
        mark(card, "gone", "No longer waits");
        showFate(card);
      }
    }
    for (const card of unseen.values()) {
      cards.append(card);
      lock(card);
    }
  }

  function update(page) {
    // A page that got shorter would pull the cards down, if it is scrolled to its end.
    document.body.style.minHeight = `${document.body.offsetHeight}px`;
    const first = cards?.firstElementChild;
    const top = first?.getBoundingClientRect().top;
    const drift = () => (first ? first.getBoundingClientRect().top - top : 0);
    const wasInSight = cards?.getBoundingClientRect().bottom > 0;
    for (const part of parts ? parts.split(", ") : []) {
      const fresh = page.querySelector(part);
      if (fresh.outerHTML === served.get(part)) continue;
      served.set(part, fresh.outerHTML);
      Idiomorph.morph(document.querySelector(part), fresh, { callbacks });
    }
    if (cards) updateCards(page.getElementById("cards"));
    if (wasInSight && drift()) scrollBy(0, drift());
    if (wasInSight && Math.abs(drift()) > 1) [...cards.children].forEach(lock);
    document.dispatchEvent(new Event("refreshed"));
  }

  // Returns whether the server can be reached, and still knows this browser.
  async function refresh({ keepsScreen = false } = {}) {
    const number = ++latest;
    let response, text;
    try {
      const signal = AbortSignal.timeout(PATIENCE_MS);
      response = await fetch(location.href, { headers: { "x-seen": version ?? "" }, signal });
      text = await response.text();
    } catch {
      showBanner("offline");
      return false;
    }
    if (response.redirected || !response.ok) {
      const trouble = response.status === 404 ? "removed" : "offline";
      showBanner(response.redirected ? "signed-out" : trouble);
      version = undefined; // A new sign-in has a new key for the forms, so fetch the whole page.
      return false;
    }
    showBanner(null);
    if (response.status === 204) return true;
    const page = new DOMParser().parseFromString(text, "text/html");
    const key = page.querySelector("[name=form_key]").value;
    for (const field of document.querySelectorAll("[name=form_key]")) field.value = key;
    if (number === latest && !keepsScreen) {
      ({ version } = page.getElementById("live").dataset);
      update(page);
    }
    return true;
  }

  async function post(form, fields) {
    fields.set("form_key", form.elements.form_key.value);
    const signal = AbortSignal.timeout(6 * PATIENCE_MS);
    return fetch(form.action, { method: "POST", body: fields, headers: { "x-in-place": "1" }, signal });
  }

  async function readRefusal(response) {
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return page.querySelector("[role=alert]")?.textContent ?? `${response.status} ${response.statusText}`;
  }

  async function sendAnswer(card, form, fields) {
    let response = await post(form, fields);
    if (response.status === 403) { // The form's key may be from before a new sign-in.
      version = undefined;
      if (await refresh()) response = await post(form, fields);
    }
    while (response.headers.has("retry-after")) {
      mark(card, "sending", "The run is busy. Keep this page open, and your answer follows.");
      await new Promise((resume) => setTimeout(resume, 1000));
      response = await post(form, fields);
    }
    if (response.redirected) {
      showBanner("signed-out");
      mark(card, "open", "Not sent: sign in again");
    } else if (response.ok) {
      mark(card, "answered", form.dataset.mark);
      card.dataset.verdict = fields.get("approve") ?? "";
      form.dispatchEvent(new Event("taken", { bubbles: true }));
    } else {
      const cause = await readRefusal(response);
      mark(card, response.status === 409 ? "gone" : "open", `Not used: ${cause}`);
    }
  }

  function answer(card, form, button) {
    if (stateOf(card) !== "open") return;
    const fields = new URLSearchParams(new FormData(form, button));
    const { run } = card.dataset;
    mark(card, "sending", "Sending…");
    const sent = Promise.resolve(sending.get(run))
      .then(() => sendAnswer(card, form, fields))
      .catch(() => mark(card, "open", "The server didn't reply, so this may not have arrived"))
      .then(() => latest++);
    sending.set(run, sent);
  }

  // It stands outside the parts that a refresh replaces, so it stays until the next try.
  function showRefusal(form, text) {
    const note = Object.assign(document.createElement("p"), { id: "refusal", textContent: text });
    note.className = "note error prose";
    note.setAttribute("role", "alert");
    ((parts && form.closest(parts)) || form).before(note);
    note.scrollIntoView({ block: "center" });
  }

  // Leaves the screen only if the form is taken, so a refusal loses no text and no chosen file.
  // Returns whether it was.
  async function sendForm(form, button) {
    version = undefined;
    if (!(await refresh({ keepsScreen: true }))) return false;
    const fields = new FormData(form, button);
    const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
    const response = await fetch(form.action, { method: "POST", body });
    if (!response.ok) {
      showRefusal(form, await readRefusal(response));
      return false;
    }
    if (new URL(response.url).pathname === new URL(signIn.href).pathname) {
      showBanner("signed-out");
      return false;
    }
    form.dispatchEvent(new Event("taken", { bubbles: true }));
    location.assign(response.url);
    return true;
  }

  document.addEventListener("submit", async (event) => {
    const { target: form, submitter } = event;
    if (event.defaultPrevented || form.method !== "post" || form.closest("nav")) return;
    event.preventDefault();
    const card = form.closest(".waits");
    if (card) return answer(card, form, submitter);
    if (isLeaving) return; // So that a double click sends it once.
    isLeaving = true;
    document.body.classList.add("leaving");
    document.getElementById("refusal")?.remove();
    const isTaken = await sendForm(form, submitter).catch(() =>
      showRefusal(form, "The server didn't reply, so this may not have arrived."),
    );
    if (!isTaken) stay();
  });

  function stay() {
    isLeaving = false;
    document.body.classList.remove("leaving");
  }

  addEventListener("pageshow", stay); // The Back button may bring this very page back.

  document.getElementById("clear")?.addEventListener("click", () => {
    for (const card of [...cards.children]) {
      if (["answered", "gone"].includes(stateOf(card))) card.remove();
      else lock(card);
    }
    document.body.style.minHeight = "";
  });

  addEventListener("beforeunload", (event) => {
    if (cards?.querySelector("[data-state=sending]")) event.preventDefault();
  });

  async function poll() {
    try {
      if (!document.hidden) await refresh();
    } finally {
      setTimeout(poll, seconds * 1000);
    }
  }

  if (seconds) setTimeout(poll, seconds * 1000);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
})();
