// The boxes in which one field of a case is corrected. A field is as authoring/case_review.py offers it.
// A value is {text}, or {items} with {source, role, texts} for each message, turn or claim; `source` is its old place.
"use strict";

const withLineFeeds = (text) => text.replace(/\r\n?/g, "\n"); // as a text box gives it back
const capital = (word) => word[0].toUpperCase() + word.slice(1);

function originalValue(field) {
  if (!field.items) return { text: withLineFeeds(field.text) };
  return { items: field.items.map(({ role, texts }, source) => ({ source, role, texts: texts.map(withLineFeeds) })) };
}

// Only what was typed is exported. The import takes the rest from the case.
function exportedValue(field, value) {
  if (!value.items) return { was: field.was, text: value.text };
  const before = originalValue(field).items;
  const items = value.items.map((item) => (same(item, before[item.source]) ? { source: item.source } : item));
  return { was: field.was, items };
}

// Why the value cannot be saved, if it cannot. The import checks it again.
function problemWith(field, value) {
  if (value.items) return problemWithItems(field, value.items);
  if (!value.text.trim()) return "It cannot be empty.";
  if (field.number && !/\d/.test(value.text)) return "The number grader needs a number here.";
  if (field.kind !== "json") return "";
  try {
    const isData = (text) => typeof JSON.parse(text) === "object" && JSON.parse(text) !== null;
    return isData(value.text) || !isData(field.text) ? "" : "This must be a JSON list or object.";
  } catch (error) {
    return `This must be JSON: ${error.message}`;
  }
}

function problemWithItems(field, items) {
  const before = originalValue(field).items;
  const emptied = (item) => item.texts.some((text, n) => !text.trim() && text !== before[item.source]?.texts[n]);
  if (items.some(emptied)) return "A box is empty. Fill it in, or remove it.";
  if (!items.length && !field.mayBeEmpty) return "It cannot be empty.";
  const mustEndWithUser = field.isInput && before.at(-1)?.role === "user";
  return mustEndWithUser && items.at(-1).role !== "user" ? "The last message must be the user's, for the app to answer." : "";
}

function titleOfItem(field, item, n) {
  const others = field.items[item.source]?.others ?? [];
  return (item.role ? capital(item.role) : `${n + 1}.`) + (others.length ? `, with ${[...new Set(others)].join(" and ")}` : "");
}

// A corrected value, to read.
function shownValue(field, value) {
  const style = field.kind === "json" ? "text code" : "text";
  const box = (text, old) => make("div", { className: text === old ? style : `${style} corrected` }, text);
  if (!value.items) return [box(value.text)];
  if (!value.items.length) return [box("None")];
  return value.items.flatMap((item, n) => [
    ...(item.role ? [make("p", { className: "facts" }, titleOfItem(field, item, n))] : []),
    ...item.texts.map((text, k) => box(text, field.items[item.source]?.texts[k])),
  ]);
}

// Fills the editor with boxes that change `value` in place, and call `onChange` when they do.
function showBoxes(field, value, onChange) {
  function box(text, label, set) {
    const element = make(field.isOneLine ? "input" : "textarea", { value: text, dir: "auto", autocomplete: "off" });
    const fit = () => (element.rows = Math.min(14, element.value.split("\n").reduce((n, line) => n + 1 + Math.floor(line.length / columns), 0)));
    element.setAttribute("aria-label", label);
    if (field.kind === "json") element.className = "code";
    if (field.labels?.length) element.setAttribute("list", "labels");
    element.addEventListener("input", () => {
      set(element.value);
      fit();
      onChange();
    });
    fit();
    return element;
  }

  function restructure(change, focused) {
    change();
    onChange();
    draw();
    ([...byId("boxes").children[focused]?.querySelectorAll("textarea") ?? []][0] ?? byId("save")).focus();
  }

  function add(at) {
    const previous = value.items[at - 1]?.role;
    const role = field.kind === "conversation" ? (previous === "user" ? "assistant" : "user") : undefined;
    restructure(() => value.items.splice(at, 0, { role, texts: [""] }), at);
  }

  function row(item, n) {
    const title = titleOfItem(field, item, n);
    const button = (className, text, onclick) => make("button", { className, onclick }, text);
    const head = make("div", { className: "head" }, item.role && item.source === undefined ? roleChoice(item) : make("span", { className: "facts" }, title));
    if (field.adds) head.append(button("insert", "Add above", () => add(n)));
    if (!field.items[item.source]?.stays) head.append(button("remove", "Remove", () => restructure(() => value.items.splice(n, 1), n)));
    return make("div", { className: "item" }, head, ...item.texts.map((text, k) => box(text, title, (typed) => (item.texts[k] = typed))));
  }

  function roleChoice(item) {
    const options = ["user", "assistant", "system"].map((role) => new Option(capital(role), role, false, role === item.role));
    const choice = make("select", {}, ...options);
    choice.setAttribute("aria-label", "Who says it");
    choice.addEventListener("change", () => {
      item.role = choice.value;
      onChange();
    });
    return choice;
  }

  function draw() {
    const boxes = value.items?.map(row) ?? [box(value.text, field.title, (typed) => (value.text = typed))];
    byId("boxes").replaceChildren(...boxes);
  }

  const columns = Math.max(20, byId("boxes").offsetWidth / 8); // about as many characters as fit on a line
  byId("labels").replaceChildren(...(field.labels ?? []).map((label) => new Option(label)));
  Object.assign(byId("add"), { hidden: !field.adds, onclick: () => add(value.items.length) });
  draw();
}
