# Merges gcov's reports of many boots. A function or a line has run if it ran in any of them.
def left($width): tostring | . + " " * ([$width - length, 1] | max);
def share: (map(select(.)) | length) as $run | "\($run) / \(length) " + " \($run * 1000 / length | floor / 10)%";
def row($name): ($name | left(20)) + (map(.functions[]) | share | left(24)) + (map(.lines[]) | share);

reduce (inputs.files[] | select(.file | test("/hw/qib/[^/]*[.]c$"))) as $one ({};
    .[$one.file | sub(".*/"; "")] |= (
        reduce $one.functions[] as $function (.; .functions[$function.name] |= (. or $function.execution_count > 0))
        | reduce $one.lines[] as $line (.; .lines["\($line.line_number)"] |= (. or $line.count > 0))))
| (to_entries | sort_by(.key)) as $files
| ("file" | left(20)) + ("functions" | left(24)) + "lines",
  ($files[] | .key as $name | [.value] | row($name)),
  ([.[]] | row("all")),
  "\nFunctions that never ran:",
  ($files[] | (.value.functions | with_entries(select(.value | not)) | keys) as $names
      | select($names != []) | "\(.key): \($names | join(" "))")
