# yaml-language-server: $schema=../../schemas/eval.schema.json
name: skill-trigger
description: Whether Claude Code loads a skill when it should, and only then. The skill and the cases are model-written.
cases:
  - file: should-fire.csv
    tags: [should-fire]
    source: synthetic
  - file: should-not-fire.csv
    tags: [should-not-fire]
    source: synthetic
app:
  type: command
  # Only the choice matters, so the agent gets three turns and no tool that writes. Running out of turns is graded.
  run: [claude, --print, --output-format, stream-json, --verbose, --model, "{{ model }}", --max-turns, "3",
        --tools, "Skill,Read,Glob,Grep", --allowedTools, Skill]
  output: claude-code
  env:
    ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY}
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  watch: [SKILL.md]
models: [claude-haiku-5-5]
workspace:
  from: repo
  files: {.claude/skills/release-notes/SKILL.md: SKILL.md}
graders:
  - type: python
    name: trigger
    function: trigger.py:fires_when_it_should
limits: {budget_usd: 3}
