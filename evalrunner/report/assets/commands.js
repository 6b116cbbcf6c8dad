// A page holds no path of the machine that wrote it, so its commands are written for the page's own folder.
// Opened from disk, it knows where that is, and makes them work from any folder. See next_steps.py.
"use strict";

for (const command of location.protocol === "file:" ? document.querySelectorAll("[data-words]") : []) {
  const folder = new URL(".", location.href);
  const isWindows = Boolean(folder.host) || /^\/[a-z]:/i.test(folder.pathname);
  const pathOf = ({ host, pathname }) => (host && `//${host}`) + decodeURIComponent(pathname).replace(/^\/(?=[a-z]:)/i, "");
  const quoted = (path) => (/^[\w@%+=:,./-]+$/.test(path) ? path : isWindows ? `"${path}"` : `'${path.replaceAll("'", `'"'"'`)}'`);

  const absolute = ({ path, linked }) => {
    if (/^[a-z]:\//i.test(path)) return path; // another drive
    if (linked) return pathOf(folder) + path; // only the system knows where ".." leads from a symbolic link
    return pathOf(new URL(path.split("/").map(encodeURIComponent).join("/"), folder)).replace(/(?<=.)\/$/, "");
  };

  command.textContent = JSON.parse(command.dataset.words).map((word) => (word.path ? quoted(absolute(word)) : word)).join(" ");
  command.parentElement.nextElementSibling.remove(); // it says where to run it
}
