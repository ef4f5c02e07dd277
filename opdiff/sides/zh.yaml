"The side {side} is broken on this machine, so nothing was compared: it fails a 2×2 matrix product, forward and backward ({reason}). Check its installation, its driver and any plugins, then run: opdiff doctor {side}":
  "{side} 在本机无法正常工作，因此没有做任何比较：它连 2×2 矩阵乘法的前向和反向都无法完成（{reason}）。请检查其安装、驱动和插件，然后运行：opdiff doctor {side}"
"no answer within {seconds} s":
  "{seconds} 秒内没有响应"
"the system ended it with SIGKILL.":
  "进程被系统以 SIGKILL 终止。"
"{build} has no {api}":
  "{build} 中没有 {api}"
"{api} is not known to be an operator, so it was not run":
  "无法确认 {api} 是算子，因此没有运行"
"the result is a {type}, not tensors or numbers":
  "结果是 {type}，不是张量或数值"
"the twin failed: {message}":
  "对应实现出错：{message}"
