agents:
  - name: shop-help
    description: Helps the shop's customers
    model: shop-help-rehearsal
    system_prompt: You help a furniture shop's customer with their orders. Answer briefly.
    tools: [refund_order, ask_human]
    policy:
      rules:
        # The customer confirms a small refund. Staff decide a large one.
        - tool: refund_order
          verdict: ask
          when: [{arg: euros, op: "<=", value: 100}]
          approvers: [user]
        - tool: refund_order
          verdict: ask
          when: [{arg: euros, op: ">", value: 100}]

# This model plays a script, so the example needs no API key. To use your default model, delete the `model:` line.
models:
  - name: shop-help-rehearsal
    provider: scripted
    input_usd_per_mtok: 0
    output_usd_per_mtok: 0
    script:
      - when: lamp
        steps:
          - say: I'm sorry about the lamp. I can refund it now.
            calls: [{name: refund_order, arguments: {order_id: A-1001, euros: 49}}]
            delay: 0.3
          - say: "{result}"
      - when: desk
        steps:
          - say: A colleague has to look at a refund of that size.
            calls: [{name: refund_order, arguments: {order_id: A-1002, euros: 640}}]
            delay: 0.3
          - say: "{result}"
      - when: tray
        steps:
          - calls: [{name: show_order, arguments: {order_id: A-1003}}]
          - say: "{result}"
      - when: delivery
        steps:
          - calls:
              - name: ask_human
                arguments: {question: Which day suits you?, choices: [Tuesday, Friday], audience: user}
          - say: "{result} it is."
      - steps:
          - say: I follow a script. Ask me about your lamp, your desk, your cable tray or a delivery.
            delay: 0.3
