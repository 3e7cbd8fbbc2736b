# Merges gcov's reports of many boots. A function or a line gets 2 if the suite ran it, 1 if only explore did, and else 0.
def left($width): tostring | . + " " * ([$width - length, 1] | max);
def share($least): "\((map(select(. >= $least)) | length) * 1000 / length | floor / 10)%" | left(10);
def figures: (length | left(12)) + share(2) + share(1);
def row($name): ($name | left(20)) + (map(.functions[]) | figures) + (map(.lines[]) | figures);

([$objects | capture("(?<value>\\w+)[.]mod:(?<key>\\S+)[.]o"; "g")] | from_entries) as $modules
| reduce (inputs | (if .data_file | startswith($suite) then 2 else 1 end) as $mark | .files[] | .mark = $mark) as $one ({};
    ($one.file | capture("(?<stem>drivers/infiniband/.*)[.]c$").stem // "") as $stem
    | if $modules | has($stem) then .[$stem] |= (
        reduce $one.functions[] as $function (.;
            .functions[$function.name] |= ([., if $function.execution_count > 0 then $one.mark else 0 end] | max))
        | reduce $one.lines[] as $line (.;
            .lines["\($line.line_number)"] |= ([., if $line.count > 0 then $one.mark else 0 end] | max)))
      else . end)
| [to_entries[] | select(.value) | .value + {module: $modules[.key], name: (.key | sub(".*/"; "") + ".c")}] | sort_by(.name)
| map(select(.module == "ib_qib")) as $driver
| ("" | left(20)) + (["functions", "lines" | left(12) + "suite     both      "] | add),
  (group_by(.module)[] | row(.[0].module)),
  "",
  ($driver[] | [.] | row(.[0].name)),
  "\nFunctions of the driver that never ran:",
  ($driver[] | (.functions | with_entries(select(.value == 0)) | keys) as $names
      | select($names != []) | "\(.name): \($names | join(" "))")
