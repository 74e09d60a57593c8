// Switches between light and dark, and remembers the choice in the browser.

const THEME_KEY = "fastvllm-theme";

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, dataset.theme));
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    // A sandboxed frame has no storage, so there the choice lasts until the page is closed.
  }
}

document.documentElement.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
