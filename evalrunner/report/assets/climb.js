// A link to a round, such as a chart's point, also unfolds it.
"use strict";

function unfoldRound(hash) {
  if (/^#round-\d+$/.test(hash)) document.querySelector(hash)?.setAttribute("open", "");
}

// A second click on the same point does not change the address, so clicks count too.
document.addEventListener("click", (event) => unfoldRound(event.target.closest("a")?.getAttribute("href") ?? ""));
addEventListener("hashchange", () => unfoldRound(location.hash));
unfoldRound(location.hash);
