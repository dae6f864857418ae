// Light or dark: the system's choice, until the user makes one.

export function offerThemes(toggle) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (localStorage.theme ? localStorage.theme === "dark" : system.matches);

  function apply() {
    document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
    toggle.setAttribute("aria-pressed", isDark());
  }

  toggle.onclick = () => {
    localStorage.theme = isDark() ? "light" : "dark";
    apply();
  };
  system.onchange = apply;
  apply();
}
