variables: [{name: api_token}, {name: target}]
settings: {output_dir: out}
agents:
  - {id: build, run: 'echo "artifact-$STAGE.tar ⟦as is⟧"'}
  - {id: region, run: 'echo "in $REGION with $DEPLOY_TOKEN"', output: region.txt}
  - {id: long, run: 'seq 1 1000'}
  - {id: each, for_each: [a, b], run: 'echo {{item}} {{build.output}} | tee -a effects; seq 1 600'}
  - {id: gate, run: 'test -e ok'}
  - {id: ship, run: 'echo {{build.output}} {{region.output}} {{long.output.length}} {{each.data.length}} {{target}} {{api_token}}'}
