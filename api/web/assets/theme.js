// The switch between the light and the dark theme, which remembers the reader's choice.
//
// The server has another port at each start, and the browser's local storage is kept by port. So a served page
// keeps the choice in a cookie, which all ports share. An exported file has no cookies, and uses local storage.

import { byId } from "./dom.js";
import { forgetColours } from "./palette.js";

const THEME_KEY = "retinue-theme";
const YEAR_SECONDS = 365 * 86400;
const SYSTEM_IS_DARK = matchMedia("(prefers-color-scheme: dark)");
const IS_FILE = location.protocol === "file:";

export function setUpTheme(redraw) {
  const { style } = document.documentElement;
  const apply = (scheme) => {
    style.colorScheme = scheme;
    forgetColours();
    redraw();
  };
  apply(rememberedTheme());
  SYSTEM_IS_DARK.addEventListener("change", () => apply(style.colorScheme));
  byId("theme").addEventListener("click", () => {
    const system = SYSTEM_IS_DARK.matches ? "dark" : "light";
    const other = (style.colorScheme || system) === "dark" ? "light" : "dark";
    // To choose the system's own theme is to follow the system again.
    apply(other === system ? "" : other);
    rememberTheme(style.colorScheme);
  });
}

function rememberedTheme() {
  try {
    const isChosen = (scheme) =>
      IS_FILE ? localStorage.getItem(THEME_KEY) === scheme : document.cookie.split("; ").includes(`${THEME_KEY}=${scheme}`);
    return ["light", "dark"].find(isChosen) ?? "";
  } catch {
    return ""; // The browser forbids storage, so no choice can have been kept.
  }
}

function rememberTheme(scheme) {
  if (IS_FILE) localStorage.setItem(THEME_KEY, scheme);
  else document.cookie = `${THEME_KEY}=${scheme}; max-age=${scheme ? YEAR_SECONDS : 0}; path=/; samesite=strict`;
}
