"""Conversations, and a template in the manner of those that models publish."""

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "forecast",
            "description": 'The weather <today>, in °C & "words".\nIt\'s cached.',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "Where", "enum": ["Zürich", "東京"]},
                    "hours": {"type": "array", "description": "When", "items": {"type": "integer"}},
                    "margin": {"type": "number", "description": "How close", "default": 1.0},
                },
                "required": ["city"],
            },
        },
    }
]

CALL = {
    "id": "call12345",
    "type": "function",
    "function": {"name": "forecast", "arguments": {"city": "東京", "hours": [9], "margin": 1e-05}},
}

SYSTEM = {"role": "system", "content": "Be brief.\n"}
QUESTION = {"role": "user", "content": " Is {{ it }} warm in 東京? 😀\r\n"}
ANSWER = {"role": "assistant", "content": "<think>\nLook.\n</think>\n\nYes, 20 °C. "}
RESULT = {"role": "tool", "tool_call_id": "call12345", "name": "forecast", "content": '{"c": 20}'}

CONVERSATIONS = [
    [QUESTION],
    [SYSTEM, QUESTION],
    [SYSTEM, QUESTION, ANSWER],
    [QUESTION, ANSWER, {"role": "user", "content": ""}],
    [QUESTION, {"role": "assistant", "content": "", "tool_calls": [CALL]}, RESULT, ANSWER],
    [
        SYSTEM,
        QUESTION,
        {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": [CALL] * 2},
        RESULT,
        RESULT | {"content": "No data."},
    ],
    [{"role": "user", "content": [{"type": "text", "text": "a "}, {"type": "text", "text": "b "}]}],
]

TEMPLATE = """\
{#- Reasoning is kept only after the last question. -#}
{%- macro text_of(content) -%}
    {%- if content is string -%}
        {{ content }}
    {%- elif content is iterable -%}
        {{ content | selectattr('type', 'eq', 'text') | map(attribute='text') | join }}
    {%- endif -%}
{%- endmacro -%}
{%- set state = namespace(question=-1) %}
{%- for turn in messages[::-1] if turn.role == 'user' and state.question < 0 %}
    {%- set state.question = messages.index(turn) %}
{%- endfor %}
{{- bos_token }}[{{ strftime_now('%d %B %Y') }}]
{% for tool in tools or [] %}
    {% set parameters = tool.function.parameters %}
{{ tool.function.name }}({{ parameters.properties | join(', ') }}): {{ tool | tojson(indent=2) }}
{% endfor %}
{% for turn in messages %}
    {% set body = text_of(turn['content']) %}
    {% if turn.role == 'assistant' and loop.index0 < state.question %}
        {% set body = body.split('</think>')[-1].lstrip('\\n') %}
    {% endif %}
    {% if turn.role != 'tool' or loop.previtem.role != 'tool' %}
<{{ turn.role | upper }}>
    {% endif %}
    {% generation %}{{ body | trim if tidy else body }}{% endgeneration %}
    {% for call in turn.tool_calls | default([]) %}
<call>{{ call.function | tojson }} {{ call.function.arguments }}
    {% endfor %}
{{ eos_token }}
{% endfor %}
{{ '<ASSISTANT>' if add_generation_prompt }}{{ documents }}
"""
