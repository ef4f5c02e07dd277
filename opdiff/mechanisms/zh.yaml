"the true result": "真实结果"
"the result of {other}": "{other} 的结果"
"{side} treats {name} as a constant in backward: the output depends on it, but no gradient flows back to it.":
  "{side} 在反向中把 {name} 当作常量：输出依赖于它，却没有梯度传回给它。"
"{side} is wrong": "{side} 有误"
