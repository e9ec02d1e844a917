"use strict";
// Fetches the screen again, and swaps in the parts that have changed. Forms work without it.
(() => {
  const { parts, seconds } = document.currentScript.dataset;
  const served = new Map(parts.split(", ").map((part) => [part, document.querySelector(part).outerHTML]));
  let { version } = document.currentScript.dataset;

  // A `details` has no id, so it is known by its place in the nearest element that has one.
  function placeOf(details) {
    const home = details.closest("[id]") ?? details.getRootNode();
    return `${home.id} ${[...home.querySelectorAll("details")].indexOf(details)}`;
  }

  function swap(old, fresh) {
    const opened = new Set([...old.querySelectorAll("details[open]")].map(placeOf));
    const focused = old.contains(document.activeElement) && document.activeElement.id;
    old.replaceWith(fresh);
    for (const details of opened.size ? fresh.querySelectorAll("details") : []) {
      details.open ||= opened.has(placeOf(details));
    }
    for (const { id, value, checked } of old.querySelectorAll("input[id], textarea[id]")) {
      Object.assign(document.getElementById(id) ?? {}, { value, checked });
    }
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    // A tap that was meant for the old call must not approve the one that took its place.
    for (const { form } of fresh.querySelectorAll("button[name=approve][value=yes]")) {
      form.inert = true;
      setTimeout(() => (form.inert = false), 1000);
    }
  }

  async function refresh() {
    const response = await fetch(location.href, { headers: { "x-seen": version ?? "" } });
    if (response.redirected || response.status === 404) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    if (response.status === 204) return;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    ({ version } = page.getElementById("live").dataset);
    for (const [part, html] of served) {
      const fresh = page.querySelector(part);
      if (fresh.outerHTML === html) continue;
      served.set(part, fresh.outerHTML);
      swap(document.querySelector(part), fresh);
    }
    document.dispatchEvent(new Event("refreshed"));
  }

  async function poll() {
    if (!document.hidden) {
      document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
    }
    setTimeout(poll, seconds * 1000);
  }

  setTimeout(poll, seconds * 1000);
})();
