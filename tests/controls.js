// Tells tests/browser.py which kinds of control a page has, and which of them a person's input reached.
// A kind is the part of the page, and what the control is: "#cases button #later", "#viewer fold Thinking", "key j".
(() => {
  const CONTROLS = "a[href], button, input, select, textarea, summary:not([hidden])";
  const KEYS = { Escape: "Esc" };
  const withoutNumbers = (text) => text.replace(/\d[\d,.]*/g, "N").trim();

  function nameOf(control) {
    if (control.matches("a")) {
      const address = control.getAttribute("href");
      if (/^#.*=/.test(address)) return `link ${[...new URLSearchParams(address.slice(1)).keys()].join("&")}=`;
      if (address.startsWith("#")) return `link ${withoutNumbers(address)}`;
      return `link to ${address.startsWith("data:") ? address.split(";")[0] : address.match(/\.\w+(?=#|$)/)}`;
    }
    if (control.matches("summary")) {
      const style = control.parentElement.className;
      return style === "fold" ? `fold ${withoutNumbers(control.firstChild.textContent)}` : `fold .${style}`;
    }
    const [data] = Object.entries(control.dataset).map(([key, value]) => `${key}=${withoutNumbers(value)}`);
    const name = control.id ? `#${withoutNumbers(control.id)}` : data || control.className || control.type;
    return `${control.localName} ${name}`;
  }

  function kindOf(control) {
    const part = control.parentElement.closest("dialog, section[id], nav, footer");
    const place = part ? (part.id ? `#${withoutNumbers(part.id)}` : part.localName) : "page";
    return `${place} ${control.closest("svg") ? "picture " : ""}${nameOf(control)}`;
  }

  window.listControls = () => [
    ...new Set([...document.querySelectorAll(CONTROLS)].map(kindOf)),
    ...[...document.querySelectorAll("kbd")].map((key) => `key ${key.textContent}`),
  ];

  function note(event) {
    const control = event.target.closest?.(CONTROLS);
    if (!event.isTrusted && !control?.matches("select")) return; // Playwright chooses an option by script
    const isField = control?.matches("select, textarea, input:not([type=checkbox], [type=radio])");
    const operated = control && event.type === (isField ? "input" : "click") ? [kindOf(control)] : [];
    if (event.type === "keydown") operated.push(`key ${KEYS[event.key] ?? event.key}`);
    noteControls(listControls(), operated);
  }

  // A script would wire up only the first of them.
  addEventListener("load", () => {
    const ids = [...document.querySelectorAll("[id]")].map((element) => element.id);
    for (const id of ids.filter((id, n) => ids.indexOf(id) < n)) console.error(`two elements have the id ${id}`);
  });

  for (const type of ["click", "input", "keydown"]) addEventListener(type, note, true);
})();
