"Not recorded, and so not checked: {places}.": "未记录，因此未检查：{places}。"
"{side} has no kernel for this dtype here, so its float64 results were rounded.":
  "{side} 在本机没有该 dtype 的 kernel，因此使用其 float64 结果舍入后的值。"
"No values were given for {names}, so those of seed {seed} were used. If the recorded run had others, this finding is void.":
  "未提供 {names} 的取值，因此使用了种子 {seed} 生成的值。若记录时的取值与之不同，此结论无效。"
