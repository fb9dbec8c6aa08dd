import { expect, test } from "bun:test";
import { prepareCommand } from "../../../../src/formats/shell/command";
import { compileTemplate } from "../../../../src/formats/templates/template";

const TEXT_WITH_SYNTAX = `it's "a" $b; c/d`;
const prepare = (command: string, value: unknown) => prepareCommand(compileTemplate(command), { lookup: () => value });

test.each([
  `python3 -c 'print("{{x}}")'`,
  `uv run python -uc "print('{{x}}')"`,
  `docker exec app /usr/bin/python3.12 -W ignore -c 'print("{{x}}")'`,
  "python3 - a <<'EOF'\nprint('{{x}}')\nEOF",
  `node <<< 'console.log("{{x}}")'`,
  `node -r dotenv --eval='console.log("{{x}}")'`,
  `echo "$(node -p '"{{x}}"')"`,
  `perl -ne 'print "{{x}}"' file`,
  `ruby -e 1 -e 'puts "{{x}}"'`,
  `php -r 'echo "{{x}}";'`,
  `awk -F , '$1 == "{{x}}"' file`,
  "sed -i 's/a/{{x}}/' file",
  "find . -exec sed -i '' -e 's/a/{{x}}/' {} +",
  `jq -r --arg a b '.["{{x}}"]' file`,
  `psql app -tAc "SELECT '{{x}}'"`,
  `sqlite3 app.db "SELECT '{{x}}'"`,
  "ssh -p 22 host echo {{x}}",
  "timeout 5 ssh host 'echo {{x}}'",
  "ssh host <<EOF\necho {{x}}\nEOF",
  "su app -c 'echo {{x}}'",
  `echo "print('{{x}}')" | python3`,
  `printf 'print("%s")\\n' {{x}} | python3 -`,
  `echo "SELECT '{{x}}'" |\n  tee log | docker exec -i db psql app`,
  "echo ls {{x}} | sudo sh",
  "cat <<EOF | bash -s a\nls {{x}}\nEOF",
  "{ echo ls {{x}}; echo pwd; } | sh",
  "(echo ls {{x}}; echo pwd) | ssh host",
  "bash <(echo ls {{x}})",
  "cat > a.py <<'EOF'\nprint('{{x}}')\nEOF\npython3 a.py",
  "echo ls {{x}} >> a.sh; chmod +x a.sh; ./a.sh",
  `echo "SELECT '{{x}}'" | tee a.sql; psql -f a.sql`,
  `echo "SELECT '{{x}}'" > a.sql; sqlite3 app.db < a.sql`,
])("%j refuses a value with syntax in it, and accepts a plain word", (command) => {
  expect(() => prepare(command, TEXT_WITH_SYNTAX)).toThrow("would run {{x}} as code.");
  expect(Object.values(prepare(command, "v1.2").values)).toEqual(["v1.2"]);
});

test("outside a string literal, only a number is accepted", () => {
  const command = `python -c 'print("a", {{x}})'`;
  expect(() => prepare(command, "os.environ")).toThrow("sys.argv[1])' {{x}}");
  expect(prepare(command, -1.5).display).toBe(`python -c 'print("a", -1.5)'`);
});

test.each([
  "sh -c {{x}}",
  "python -c {{x}}",
  "ssh host {{x}}",
  "ssh -i {{x}} host uptime",
  "python -c 'import sys; print(sys.argv[1])' {{x}}",
  "python -m pytest -c x{{x}}",
  "python script.py -c a{{x}} <<EOF\n{{x}}\nEOF",
  "node script.js -e a{{x}}",
  "awk -v a={{x}} '{ print a }' {{x}}",
  "awk -f script.awk a{{x}}",
  "sed -n 1p {{x}} a{{x}}",
  "jq --arg a {{x}} . a{{x}} <<< a{{x}}",
  "ssh host 'cat > notes' <<EOF\n{{x}}\nEOF",
  "grep ssh notes a{{x}}",
  "printf '%s\\n' {{x}} | sh",
  "cat a{{x}} | psql",
  "echo a {{x}} | python3 script.py",
  "echo a {{x}} | node -e 'process.stdin.pipe(process.stdout)'",
  "echo a {{x}} | sh -c cat",
  "echo a {{x}} | jq -R .",
  "echo a {{x}} | ./script.sh",
  "echo a {{x}}; echo pwd | sh",
  "echo a {{x}} > data; python3 script.py data < data",
])("%j accepts any value", (command) => {
  expect(Object.values(prepare(command, TEXT_WITH_SYNTAX).values)).toContain(TEXT_WITH_SYNTAX);
});
