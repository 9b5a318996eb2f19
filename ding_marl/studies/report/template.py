"""The page's Jinja template. Everything in it is escaped but the plots, which matplotlib escapes."""

TEMPLATE = """\
{% macro swatch(label) %}
{% set pen = pens[label] %}
<svg class="swatch" viewBox="0 0 24 6" aria-hidden="true"><path d="M0 3H24" stroke="{{ pen.colour }}"
 stroke-width="2.5" stroke-dasharray="{% for d in pen.dashes %}{{ 2 * d }} {% else %}none{% endfor %}"/></svg>
{%- endmacro %}
{% macro settings_table(labels, lines) %}
<div class="wide"><table class="settings">
<thead><tr><th>setting</th>
{% for label in labels %}<th class="name">{{ swatch(label) }}{{ label }}</th>{% endfor %}
</tr></thead>
<tbody>
{% for key, values in lines %}
<tr><td><code>{{ key }}</code></td>
{% for value in values %}
{% if value is none %}<td class="quiet">-</td>{% else %}<td><code>{{ value }}</code></td>{% endif %}
{% endfor %}
</tr>
{% endfor %}
</tbody></table></div>
{% endmacro %}
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { margin: 0; background: #f4f6f8; color: #1f2328;
  font: 15px/1.5 system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; }
main { max-width: 1080px; margin: 0 auto; padding: 32px 16px; }
h1 { margin: 0; font-size: 28px; letter-spacing: -.01em; }
h2 { margin: 0 0 12px; font-size: 19px; }
h3 { margin: 28px 0 4px; font-size: 16px; }
h1, h2, p, li { overflow-wrap: anywhere; }
header p { margin: 4px 0 20px; }
section { margin-bottom: 20px; padding: 22px 24px; background: #fff; border: 1px solid #dde2e7;
  border-radius: 10px; }
code { font: 13px ui-monospace, SFMono-Regular, Menlo, Consolas, monospace; }
.quiet, footer { color: #57606a; }
footer { font-size: 13px; }
.note { margin: 0 0 12px; padding: 8px 14px; background: #fff8e1; border-left: 4px solid #e69f00;
  border-radius: 4px; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(300px, 100%), 1fr)); gap: 16px; }
.plots svg { display: block; width: 100%; height: auto; }
.legend { display: flex; flex-wrap: wrap; justify-content: center; gap: 2px 24px; margin: 8px 0 0;
  padding: 0; list-style: none; }
.swatch { width: 24px; height: 6px; margin-right: 8px; vertical-align: middle; }
.wide { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 7px 10px; border-bottom: 1px solid #e8ebee; text-align: right; white-space: nowrap; }
th { color: #57606a; font-size: 13px; font-weight: 600; border-bottom-color: #c9d1d9; }
tbody tr:hover { background: #f6f8fa; }
.name, .settings th, .settings td { text-align: left; }
td.name { min-width: 130px; white-space: normal; overflow-wrap: anywhere; }
.rank { width: 1%; }
.score { font-weight: 650; }
.range { width: 20%; min-width: 110px; padding: 0 18px; }
.range svg { display: block; width: 100%; height: 14px; overflow: visible; }
details { margin-top: 12px; }
summary { color: #0969da; cursor: pointer; }
section > details:first-child { margin: 0; }
@media (max-width: 600px) { section { padding: 16px 12px; } }
@media print { body { background: none; } section { padding: 0; border: 0; } .plots { break-inside: avoid; } }
</style>
</head>
<body>
<main>
<header>
<h1>{{ title }}</h1>
<p class="quiet">{{ trained }} training run{{ "" if trained == 1 else "s" }}, ranked by the last
<code>{{ comparison.metric }}</code>; {{ "lower" if comparison.lower_is_better else "higher" }} is better.
<br>{{ caption }}</p>
</header>
{% for note in notes %}
<p class="note">{{ note }}</p>
{% endfor %}
{% for section in sections %}
<section>
<h2>{{ section.task }}</h2>
{% if section.plots %}
<div class="plots">
{% for shown, plot in section.plots %}
<div role="img" aria-label="Learning curves of {{ shown }}">
{{ plot|safe }}</div>
{% endfor %}
</div>
<ul class="legend">
{% for row in section.rows %}<li>{{ swatch(row.label) }}{{ row.label }}</li>{% endfor %}
</ul>
<h3>Final scores</h3>
{% endif %}
{% if section.overall %}
<div class="plots"><div role="img" aria-label="Scores over all tasks, and probabilities of improvement">
{{ section.aggregate|safe }}</div></div>
{% endif %}
{% set last = 5 if section.overall else headings|length %}
<div class="wide"><table class="scores">
<thead><tr><th class="rank">{{ headings[0] }}</th><th class="name">{{ headings[1] }}</th>
{% for heading in headings[2:5] %}<th>{{ heading }}</th>{% endfor %}<th></th>
{% for heading in headings[5:last] %}<th>{{ heading }}</th>{% endfor %}
</tr></thead>
<tbody>
{% for row in section.rows %}
{% set colour = pens[row.label].colour %}
<tr><td class="rank quiet">{{ row.cells[0] }}</td><td class="name">{{ swatch(row.label) }}{{ row.label }}</td>
<td class="quiet">{{ row.cells[2] }}</td><td class="score">{{ row.cells[3] }}</td><td>{{ row.cells[4] }}</td>
<td class="range"><svg aria-hidden="true"><line x1="0" x2="100%" y1="7" y2="7" stroke="#e8ebee"/>
{% if row.low is not none %}
<line x1="{{ row.low }}%" x2="{{ row.high }}%" y1="7" y2="7" stroke="{{ colour }}" stroke-width="8"
 opacity=".3"/>
{% endif %}
<circle cx="{{ row.final }}%" cy="7" r="4" fill="{{ colour }}"/></svg></td>
{% for cell in row.cells[5:last] %}<td>{{ cell }}</td>{% endfor %}
</tr>
{% endfor %}
</tbody></table></div>
<p class="quiet">{% for line in section.captions %}{{ line }}<br>{% endfor %}</p>
{% if section.settings.shared or section.settings.own %}
<h3>Settings that differ</h3>
{% endif %}
{% if section.settings.shared %}
{{ settings_table(section.trained, section.settings.shared) }}
{% endif %}
{% if section.settings.own %}
<details><summary>Options that only some of them have ({{ section.settings.own|length }})</summary>
{{ settings_table(section.trained, section.settings.own) }}
</details>
{% endif %}
</section>
{% endfor %}
<section><details><summary>Every run ({{ runs|length }})</summary>
<div class="wide"><table>
<thead><tr><th class="name">folder</th><th>state</th><th>seed</th><th>steps</th><th>final</th></tr></thead>
<tbody>
{% for run in runs %}
<tr><td class="name"><code>{{ run[0] }}</code></td>
{% for cell in run[1:] %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</tbody></table></div>
</details></section>
<footer>Made by ding-marl. The IQM leaves out the highest and lowest quarter of the seeds. Intervals come from
{{ resamples }} bootstrap resamples of the seeds within each task, and are too narrow if those are few.
The best IQM takes each run's best value, so it flatters a noisy run.</footer>
</main>
</body>
</html>
"""
