name: two teammates who keep answering each other run into a limit
prompt: Talk.
team: true
limits: {team_messages: 1}
agents:
  root:
    - calls:
        - spawn_teammate: {name: ada, prompt: Listen.}
        - spawn_teammate: {name: bob, prompt: Begin.}
    - say: Waiting.
  ada:
    - say: Idle.
    - upon: Ping.
      calls: [team_message: {to: bob, message: Pong.}]
  bob:
    - calls: [team_message: {to: "*", message: Ping.}]
    - say: Idle.
    - upon: Pong.
      calls: [team_message: {to: ada, message: Ping.}]
expect:
  status: {root: completed, ada: completed, bob: completed}
  hears: {root: [Ping.], ada: [Ping.], bob: [Pong., team_messages is 1]}
