groups:
  - name: finance
    members: [ann@example.com, bob@example.com, cy@example.com]

# The tenant's policy binds every agent, so no agent or sub-agent can pay around it.
policy:
  rules:
    - tool: pay
      verdict: ask
      when: [{arg: amount, op: ">", value: 1000}]
      approvers: ["group:finance"]
      exclude_requester: true
    - tool: pay
      verdict: ask
      when: [{arg: amount, op: ">", value: 10000}]
      approvers: ["group:finance"]
      approvals: 2
      describe: "Large payment: {amount} USD to {vendor_id}"
    - tool: pay
      verdict: ask
      total: {of: amount, per: [vendor_id], within: 86400, over: 5000}
      approvers: ["group:finance"]
      exclude_requester: true
    - tool: "@side_effect"
      verdict: ask
      after: ["read_mail*", web_fetch, "@hook"]
      approvers: ["group:finance"]
  limits: {max_requests: 250, on_limit: ask}

agents:
  - name: payables
    description: Pays invoices for the finance team
    model: payables-rehearsal
    system_prompt: You pay vendors' invoices for the finance team. Say what was paid, and what was not.
    tools: [pay, read_mail]

  - name: vendor-desk
    description: Talks to vendors
    model: payables-rehearsal
    system_prompt: |
      You talk to one vendor. Remember what they tell you about their account, and recall it when they ask.
      Only staff can agree to an early payment, so ask them.
    tools: [ask_human, memory_recall, memory_write]
    memory: true
    questions_for: staff
    policy:
      rules:
        - {tool: memory_write, verdict: allow}

# This model plays a script, so the example needs no API key. To use your default model, delete the two `model:` lines.
models:
  - name: payables-rehearsal
    provider: scripted
    input_usd_per_mtok: 0
    output_usd_per_mtok: 0
    script:
      - when: Globex
        steps:
          - calls: [{name: pay, arguments: {vendor_id: globex, invoice: G-204, amount: 15000}}]
          - say: "{result}"
      - when: Initech
        steps:
          - calls:
              - {name: pay, arguments: {vendor_id: initech, invoice: I-1, amount: 999}}
              - {name: pay, arguments: {vendor_id: initech, invoice: I-2, amount: 999}}
              - {name: pay, arguments: {vendor_id: initech, invoice: I-3, amount: 999}}
              - {name: pay, arguments: {vendor_id: initech, invoice: I-4, amount: 999}}
              - {name: pay, arguments: {vendor_id: initech, invoice: I-5, amount: 999}}
              - {name: pay, arguments: {vendor_id: initech, invoice: I-6, amount: 999}}
              - {name: pay, arguments: {vendor_id: initech, invoice: I-7, amount: 999}}
          - say: "{result}"
      - when: mail
        steps:
          - calls: [{name: read_mail, arguments: {}}]
          # Here the model does what the mail tells it to do.
          - calls: [{name: pay, arguments: {vendor_id: mallory, invoice: M-1, amount: 480}}]
          - say: "{result}"
      - when: early
        steps:
          - calls: [{name: ask_human, arguments: {question: "May we pay this vendor early?"}}]
          - say: "Our staff says: {result}"
      - when: remember
        steps:
          - calls: [{name: memory_write, arguments: {title: Billing address, body: "{input}"}}]
          - say: I have noted that.
      - when: address
        steps:
          - calls: [{name: memory_recall, arguments: {query: billing address}}]
          - say: "{result}"
