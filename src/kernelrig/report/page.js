"use strict";

const axis = {
  automargin: true,
  zeroline: false,
  gridcolor: "#edf0f5",
  title: { standoff: 10, font: { size: 12 } },
  ticklabelstandoff: 4,
};
const template = {
  data: { scatter: [{ hoverinfo: "text" }], bar: [{ hoverinfo: "text" }] },
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#4a5568" },
    margin: { l: 8, r: 8, t: 16, b: 8 },
    xaxis: axis,
    yaxis: axis,
    showlegend: false,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: { bgcolor: "white", bordercolor: "#c9d0dc", font: { color: "#1c2433" } },
  },
};

// Only the charts of the problem on show are drawn, so a long report opens as fast as a short one.
function draw() {
  for (const chart of document.querySelectorAll(".chart:not(.js-plotly-plot, [hidden] *)")) {
    const { data, layout } = JSON.parse(chart.querySelector("script").textContent);
    Plotly.newPlot(chart, data, { ...layout, template }, { displayModeBar: false, responsive: true });
  }
}

const chosen = document.getElementById("chosen");

function show(id) {
  chosen.value = id;
  for (const article of document.querySelectorAll("article")) {
    article.hidden = article.id !== id;
    if (article.hidden) article.querySelectorAll(".js-plotly-plot").forEach(erase);
  }
  draw();
}

function erase(chart) {
  Plotly.purge(chart);
  chart.className = "chart";
}

function followLink() {
  const target = document.getElementById(location.hash.slice(1));
  const isProblem = target?.matches("article");
  show(isProblem ? target.id : chosen.value);
  if (isProblem) target.scrollIntoView();
}

chosen.addEventListener("change", () => {
  history.replaceState(null, "", `#${chosen.value}`);
  show(chosen.value);
});
addEventListener("hashchange", followLink);
followLink();
