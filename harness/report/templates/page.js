const find = (selector, within = document) => within.querySelector(selector);
const findAll = (selector, within = document) => [...within.querySelectorAll(selector)];

function showTimelines() {
  find(".result:target")?.focus({ preventScroll: true });
  for (const figure of findAll(".result:target .timeline, .result.only .timeline, #night .timeline")) {
    figure.timeline ??= new Timeline(figure);
  }
}

// A result matches by all that is shown of it: its group, its name, and the words on its chip.
// A target's whole name matches only that target.
function filterScenarios() {
  const words = find("#filter").value.toLowerCase().split(/\s+/);
  const wantsSkipped = find("#skipped").checked || words.some((word) => word.startsWith("skip"));
  const targets = new Set(findAll(".row .chip b").map((name) => name.textContent.toLowerCase()));
  for (const group of findAll(".group")) {
    for (const row of findAll(".row", group)) {
      for (const chip of findAll(".chip", row)) {
        const text = [find("h3", group), find(".name", row), chip].map((one) => one.textContent).join(" ").toLowerCase();
        const isWanted = find("#trouble").checked ? chip.matches(".violated, .inconclusive") : wantsSkipped || !chip.matches(".skipped");
        const target = find("b", chip).textContent.toLowerCase();
        chip.hidden = !isWanted || !words.every((word) => (targets.has(word) ? word === target : text.includes(word)));
      }
      row.hidden = !find(".chip:not([hidden])", row);
    }
    group.hidden = !find(".row:not([hidden])", group);
  }
  find("#shown").value = `${findAll(".row:not([hidden])").length} of ${findAll(".row").length} scenarios`;
}

async function copyCommand(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // A page served over plain HTTP has no clipboard.
  }
}

let cameFromOverview = false;

function leaveScenario() {
  if (cameFromOverview) history.back(); // To the very place.
  else location.hash = "scenarios";
}

find("#theme").onclick = () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
};

addEventListener("click", (event) => {
  if (event.target.matches(".copy")) copyCommand(event.target);
  if (event.target.matches(".back")) {
    event.preventDefault();
    leaveScenario();
  }
});

if (find("#filter")) {
  find(".filters").oninput = filterScenarios;
  filterScenarios();
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && find(".result:target")) leaveScenario();
    if (event.key === "/" && event.target !== find("#filter")) {
      event.preventDefault();
      location.hash = "scenarios";
      find("#filter").focus();
    }
  });
}

addEventListener("hashchange", ({ oldURL }) => {
  cameFromOverview = !new URL(oldURL).hash.startsWith("#r-");
  showTimelines();
});
addEventListener("load", showTimelines);
