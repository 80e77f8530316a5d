{# Confluence's storage format. Its "note" panel is amber, and its "warning" is red. #}
{% set panels = {"serious": "warning", "warning": "note", "good": "tip", "choice": "info", "note": "info"} %}
{% macro small(text) %}{% if text %}<br /><sub>{{ text }}</sub>{% endif %}{% endmacro %}
{% macro table(block) %}
{% if block.title %}
<p><strong>{{ block.title }}</strong></p>
{% endif %}
<table><tbody>
{% if block.head %}
<tr>{% for name in block.head %}<th><p>{{ name }}</p></th>{% endfor %}</tr>
{% endif %}
{% for row in block.rows %}
<tr><th><p>{{ row[0].text }}{{ small(row[0].small) }}</p></th>
{%- for cell in row[1:] %}<td><p{% if not block.is_prose %} style="text-align: right;"{% endif %}>
{%- if cell.tone %}<strong>{{ cell.text }}</strong>{% else %}{{ cell.text }}{% endif %}{{ small(cell.small) }}</p></td>{% endfor %}</tr>
{% endfor %}
</tbody></table>
{% endmacro %}
{% macro each(blocks) %}
{% for block in blocks %}
{% if block.kind == "paragraph" %}
<p>{% if block.is_small %}<sub>{{ block.text }}</sub>{% else %}{{ block.text }}{% endif %}</p>
{% elif block.kind == "facts" %}
<ul>{% for fact in block.facts %}<li><p><strong>{{ fact.figure }}</strong> {{ fact.text }}{{ small(fact.small) }}</p></li>{% endfor %}</ul>
<p><sub>{{ block.small }}</sub></p>
{% elif block.kind == "note" %}
<ac:structured-macro ac:name="{{ panels[block.tone] }}"><ac:rich-text-body><p>
{%- if block.label %}{{ block.label }}<br />{% endif %}<strong>{{ block.title }}</strong> {{ block.text }}{{ small(block.small) }}</p></ac:rich-text-body></ac:structured-macro>
{{ table(block.table) if block.table }}
{% elif block.kind == "table" %}
{{ table(block) }}
{% elif block.kind == "explorer" %}
{{ table(block.table) }}
{% elif block.kind == "figure" %}
<p><strong>{{ block.title }}</strong></p>
<p><ac:image ac:width="400" ac:alt="{{ block.alt }}"><ri:attachment ri:filename="{{ images[block.name] }}" /></ac:image>{{ small(block.caption) }}</p>
{% elif block.kind == "columns" %}
{{ each(block.blocks) }}
{% elif block.kind == "details" %}
<ac:structured-macro ac:name="expand"><ac:parameter ac:name="title">{{ block.summary }}</ac:parameter><ac:rich-text-body>
{{ each(block.blocks) }}</ac:rich-text-body></ac:structured-macro>
{% endif %}
{% endfor %}
{% endmacro %}
{% if logo %}
<p><ac:image ac:height="44" ac:alt=""><ri:attachment ri:filename="{{ logo }}" /></ac:image></p>
{% endif %}
<p><sub><strong>{{ document.title }}</strong> · {{ document.scope }}</sub></p>
<h1>{{ document.verdict }}</h1>
{{ each(document.lead) }}
{% for section in document.sections %}
<h2>{{ section.question }}</h2>
<h3>{{ section.answer }}</h3>
{{ each(section.blocks) }}
{% endfor %}
<p><sub>{{ document.footer }} {{ notice }}</sub></p>
