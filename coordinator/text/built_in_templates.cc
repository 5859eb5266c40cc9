#include "coordinator/text/built_in_templates.h"

// The sentences that these put into a prompt are DeepSeek's, from the encoding/ folders of its
// checkpoints. The models were trained on them, so not a byte may differ.

namespace lockstep {
namespace {

// Both formats begin with this. It reads `thinks_by_default` and `calls_tag`.
constexpr std::string_view kCommon = R"jinja(
{%- set switches = [thinking, enable_thinking] | select('defined') | reject('none') | list %}
{%- if thinking_mode is defined %}
  {%- if thinking_mode not in ['chat', 'thinking'] %}
    {{- raise_exception('thinking_mode must be "chat" or "thinking"') }}
  {%- endif %}
  {%- set thinks = thinking_mode == 'thinking' %}
{%- elif switches %}
  {%- set thinks = switches | select | list | length > 0 %}
{%- else %}
  {%- set thinks = reasoning_effort != 'none' if reasoning_effort else thinks_by_default %}
{%- endif %}

{%- macro system_text(guide) %}
  {%- if messages[0].role in ['system', 'developer'] %}{{ messages[0].content or '' }}{% endif %}
  {%- if tools %}{{ '\n\n## Tools\n\n' + guide }}{% endif %}
{%- endmacro %}

{%- macro schemas() %}
  {%- for tool in tools or [] %}{{ tool.function | tojson + '\n' }}{% endfor %}
{%- endmacro %}

{%- macro example(word) %}
  {{- '<｜DSML｜' + calls_tag + '\n<｜DSML｜invoke name="$' + word + '_NAME">\n'
      '<｜DSML｜parameter name="$PARAMETER_NAME" string="true|false">$PARAMETER_VALUE'
      '</｜DSML｜parameter>\n...\n</｜DSML｜invoke>\n<｜DSML｜invoke name="$' + word + '_NAME2">\n'
      '...\n</｜DSML｜invoke>\n</｜DSML｜' + calls_tag }}
{%- endmacro %}

{%- macro answer(message, with_reasoning) %}
  {%- if with_reasoning %}{{ '<think>' + (message.reasoning_content or '') }}{% endif %}
  {{- '</think>' + (message.content or '') }}
  {%- for call in message.tool_calls or [] %}
    {%- if loop.first %}{{ '\n\n<｜DSML｜' + calls_tag }}{% endif %}
    {{- '\n<｜DSML｜invoke name="' + call.function.name + '">' }}
    {%- for key, value in call.function.arguments.items() %}
      {{- '\n<｜DSML｜parameter name="' + key + '" string=' }}
      {{- '"true">' + value if value is string else '"false">' + value | tojson }}
      {{- '</｜DSML｜parameter>' }}
    {%- else %}
      {{- '\n' }}
    {%- endfor %}
    {{- '\n</｜DSML｜invoke>' }}
    {%- if loop.last %}{{ '\n</｜DSML｜' + calls_tag }}{% endif %}
  {%- endfor %}
  {{- '<｜end▁of▁sentence｜>' }}
{%- endmacro %}

{%- macro other(message, index) %}
  {%- if message.role not in ['system', 'developer'] %}
    {{- raise_exception('messages[' ~ index ~ '] has a role that this model does not know') }}
  {%- endif %}
  {%- if index > 0 %}{{ message.content or '' }}{% endif %}
{%- endmacro %}

{{- '<｜begin▁of▁sentence｜>' }})jinja";

constexpr std::string_view kV32Settings =
    "{%- set thinks_by_default, calls_tag = false, 'function_calls>' %}";

constexpr std::string_view kV32 = R"jinja(
{{- system_text(
    "You have access to a set of tools you can use to answer the user's question.\n"
    'You can invoke functions by writing a "<｜DSML｜function_calls>" block like the following as '
    'part of your reply to the user:\n' + example('FUNCTION') + '\n\n'
    'String and scalar parameters should be specified as is without any escaping or quotes, while '
    'lists and objects should use JSON format. The "string" attribute should be set to "true" for '
    'string type parameters and "false" for other types (numbers, booleans, arrays, objects).\n\n'
    'If the thinking_mode is enabled, then after function results you should strongly consider '
    'outputting a thinking block. Here is an example:\n\n'
    '<｜DSML｜function_calls>\n...\n</｜DSML｜function_calls>\n\n'
    '<function_results>\n...\n</function_results>\n\n<think>...thinking about results</think>\n\n'
    'Here are the functions available in JSONSchema format:\n'
    '<functions>\n' + schemas() + '</functions>\n') }}

{%- set state = namespace(question=-1, after_results=false) %}
{%- for message in messages %}
  {%- if message.role == 'user' %}{% set state.question = loop.index0 %}{% endif %}
{%- endfor %}
{%- for message in messages %}
  {%- if message.role == 'user' %}
    {{- '<｜User｜>' + (message.content or '') }}
  {%- elif message.role == 'tool' %}
    {%- if not state.after_results %}{{ '\n\n<function_results>' }}{% endif %}
    {{- '\n<result>' + (message.content or '') + '</result>' }}
    {%- if loop.last or loop.nextitem.role != 'tool' %}{{ '\n</function_results>' }}{% endif %}
  {%- elif message.role == 'assistant' %}
    {{- '\n\n' if state.after_results else '<｜Assistant｜>' }}
    {{- answer(message, thinks and loop.index0 > state.question) }}
  {%- else %}
    {{- other(message, loop.index0) }}
  {%- endif %}
  {%- set state.after_results = message.role == 'tool' %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '\n\n' if state.after_results else '<｜Assistant｜>' }}
  {{- '<think>' if thinks else '</think>' }}
{%- endif %})jinja";

constexpr std::string_view kV4Settings =
    "{%- set thinks_by_default, calls_tag = true, 'tool_calls>' %}";

// The release of July 31 moved the first one's text down a level. Its config does not show that.
constexpr std::string_view kFirstEfforts = "{%- set efforts = {'xhigh': 1, 'max': 1} %}";
constexpr std::string_view kLaterEfforts = "{%- set efforts = {'high': 1, 'xhigh': 2, 'max': 2} %}";

constexpr std::string_view kV4 = R"jinja(
{%- set effort = efforts.get(reasoning_effort) if thinks and reasoning_effort is string else 0 %}
{%- if effort == 1 %}
  {{- 'Reasoning Effort: Absolute maximum with no shortcuts permitted.\n'
      'You MUST be very thorough in your thinking and comprehensively decompose the problem to '
      'resolve the root cause, rigorously stress-testing your logic against all potential paths, '
      'edge cases, and adversarial scenarios.\n'
      'Explicitly write out your entire deliberation process, documenting every intermediate step, '
      'considered alternative, and rejected hypothesis to ensure absolutely no assumption is left '
      'unchecked.\n\n' }}
{%- elif effort == 2 %}
  {{- 'Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\n'
      'You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: '
      'exhaustively decompose the problem into its most fundamental components, trace every causal '
      'chain to its root, and resolve the underlying cause rather than any surface symptom.\n'
      'Do not stop reasoning until you have independently verified the solution from multiple '
      'angles and are certain that no assumption remains unchecked and no error remains '
      'undiscovered.\n\n' }}
{%- endif %}
{{- system_text(
    "You have access to a set of tools to help answer the user's question. You can invoke tools by "
    'writing a "<｜DSML｜tool_calls>" block like the following:\n\n' + example('TOOL') + '\n\n'
    'String parameters should be specified as is and set `string="true"`. For all other types '
    '(numbers, booleans, arrays, objects), pass the value in JSON format and set '
    '`string="false"`.\n\n'
    'If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning '
    'inside <think>...</think> BEFORE any tool calls or final response.\n\n'
    'Otherwise, output directly after </think> with tool calls or final response.\n\n'
    '### Available Tool Schemas\n\n' + schemas() + '\n'
    'You MUST strictly follow the above defined tool name and parameter schemas to invoke tool '
    'calls.\n') }}

{#- Questions and results that follow each other are one turn, with the results in the order of
    their calls. #}
{%- set asking = ['user', 'tool'] %}
{%- set state = namespace(question=-1, turn=[], results=[], taken=0, places={}) %}
{%- for message in messages %}
  {%- if message.role in asking %}{% set state.question = loop.index0 %}{% endif %}
{%- endfor %}
{%- set keeps_all = tools or not drop_thinking | default(true) %}
{%- for message in messages %}
  {%- if message.role in asking %}
    {%- set state.turn = state.turn + [message] %}
    {%- if message.role == 'tool' %}
      {%- set place = state.places.get(message.tool_call_id or '', 0) %}
      {%- set state.results = state.results + [{'place': place, 'text': message.content or ''}] %}
    {%- endif %}
    {%- if loop.last or loop.nextitem.role not in asking %}
      {%- set results = state.results | sort(attribute='place') %}
      {%- for part in state.turn %}
        {{- '<｜User｜>' if loop.first else '\n\n' }}
        {%- if part.role == 'tool' %}
          {{- '<tool_result>' + results[state.taken].text + '</tool_result>' }}
          {%- set state.taken = state.taken + 1 %}
        {%- else %}
          {{- part.content or '' }}
        {%- endif %}
      {%- endfor %}
      {%- set state.turn = [] %}
      {%- set state.results = [] %}
      {%- set state.taken = 0 %}
    {%- endif %}
  {%- elif message.role == 'assistant' %}
    {{- '<｜Assistant｜>' + answer(message, thinks and (keeps_all or loop.index0 > state.question)) }}
    {%- if message.tool_calls %}
      {%- set ids = namespace(places=[]) %}
      {%- for call in message.tool_calls %}
        {%- if call.id %}{% set ids.places = ids.places + [(call.id, loop.index0)] %}{% endif %}
      {%- endfor %}
      {%- set state.places = dict(ids.places) %}
    {%- endif %}
  {%- elif message.role == 'latest_reminder' %}
    {{- '<｜latest_reminder｜>' + (message.content or '') }}
  {%- else %}
    {{- other(message, loop.index0) }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<｜Assistant｜>' + ('<think>' if thinks else '</think>') }}
{%- endif %})jinja";

std::string deepseek_v4(std::string_view efforts) {
  return std::string(efforts).append(kV4Settings).append(kCommon).append(kV4);
}

}  // namespace

std::optional<std::string> built_in_template(std::string_view name) {
  if (name == "deepseek_v32") return std::string(kV32Settings).append(kCommon).append(kV32);
  // The second is the model's type in GGUF files.
  if (name == "deepseek_v4" || name == "deepseek4") return deepseek_v4(kFirstEfforts);
  if (name == "deepseek_v4_0731") return deepseek_v4(kLaterEfforts);
  return std::nullopt;
}

}  // namespace lockstep
