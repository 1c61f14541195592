// Keeps a page current. The server renders; this only swaps in the parts that have changed.
"use strict";

const LOG_BATCHES = 2000;
let isRefreshing = false;
let isStale = false;

/** @param {Element} old @param {Element} fresh */
function swap(old, fresh) {
  for (const details of old.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.hasAttribute("open"));
  }
  if (old.innerHTML === fresh.innerHTML) return;
  const focusable = () => [...old.querySelectorAll("a, button, summary")];
  const identify = (/** @type {Element} */ one) => one.getAttribute("href") ?? one.parentElement?.id;
  const focused = focusable().find((one) => one === document.activeElement);
  const scrolled = old.querySelector(".scroll")?.scrollLeft ?? 0;
  const name = focused && identify(focused);
  old.replaceChildren(...fresh.childNodes);
  old.querySelector(".scroll")?.scrollTo(scrolled, 0);
  const successor = focusable().find((one) => identify(one) === name);
  if (successor instanceof HTMLElement || successor instanceof SVGElement) {
    successor.focus({ preventScroll: true });
  }
}

async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    while (isStale) {
      isStale = false;
      const response = await fetch(location.href);
      if (response.redirected) return location.reload();
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      for (const old of document.querySelectorAll("[data-live]")) {
        const fresh = page.getElementById(old.id);
        if (fresh) swap(old, fresh);
      }
      await new Promise((resolve) => setTimeout(resolve, 300));
    }
  } finally {
    isRefreshing = false;
  }
}

/** @param {HTMLElement} pane @param {string} url */
function followLog(pane, url) {
  const source = new EventSource(url);
  source.addEventListener("log", (message) => {
    const { stack, step, lines } = JSON.parse(message.data).log;
    const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
    const batch = document.createElement("span");
    for (const line of lines) {
      const origin = document.createElement("i");
      origin.textContent = `${stack ?? "source"} ${step} | `;
      batch.append(origin, `${line.replace(/\x1b\[[0-9;]*m/g, "")}\n`);
    }
    pane.append(batch);
    if (pane.childElementCount > LOG_BATCHES) pane.firstElementChild?.remove();
    if (isAtEnd) pane.scrollTop = pane.scrollHeight;
  });
  // A browser resumes a broken connection, and gives up on an answer such as a proxy's 502.
  source.addEventListener("error", () => {
    if (source.readyState !== EventSource.CLOSED) return;
    pane.textContent = "The log is not to be had just now. Trying again.";
    setTimeout(() => {
      pane.replaceChildren();
      followLog(pane, url);
    }, 3000);
  });
  source.addEventListener("end", () => {
    source.close();
    if (!pane.hasChildNodes()) pane.textContent = "Nothing was logged.";
  });
}

/** @type {EventSource | undefined} */
let events;

// A browser has only six connections to a host, so a tab that nobody sees gives its own up.
function listenWhileSeen() {
  const url = document.querySelector("[data-events]")?.getAttribute("data-events");
  if (document.hidden) {
    events?.close();
  } else if (url && (events?.readyState ?? EventSource.CLOSED) === EventSource.CLOSED) {
    events = new EventSource(url);
    events.addEventListener("event", refresh);
  }
}

if (document.querySelector("[data-live]")) {
  listenWhileSeen();
  document.addEventListener("visibilitychange", listenWhileSeen);
  // Ages and running times move with no event.
  setInterval(() => {
    listenWhileSeen();
    if (!document.hidden) refresh();
  }, 10_000);
}

const log = document.getElementById("log");
if (log?.dataset.log) followLog(log, log.dataset.log);
