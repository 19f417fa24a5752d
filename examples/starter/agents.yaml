agents:
  - name: assistant
    description: Keeps notes
    system_prompt: |
      You keep the user's notes. Read them to answer a question, and add one when you are asked to remember something.
      Answer briefly.
    tools: [read_notes, add_note, ask_human]
    policy:
      rules:
        # A person must approve each call to a tool that changes something, such as add_note.
        - {tool: "@side_effect", verdict: ask}
