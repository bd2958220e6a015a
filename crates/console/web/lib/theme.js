// Light or dark: as the system has it, until the user chooses.
const KEY = "menshen.theme";

export const isDark = () =>
  (localStorage.getItem(KEY) ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

export function switchTheme() {
  localStorage.setItem(KEY, isDark() ? "light" : "dark");
  applyTheme();
}
