variables: [{name: api_token}]
agents:
  - {id: unused, run: 'true', condition: 'false'}
  - {id: say, run: 'echo "hello $STAGE" {{env.REGION}} {{api_token}}'}
  - {id: again, run: 'echo {{say.output}}'}
