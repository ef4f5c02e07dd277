"The side {side} is broken here, so nothing was compared: it fails a 2×2 matrix product, forward and backward ({reason}). Check its installation, its driver and any plugins, then run: opdiff doctor {side}":
  "{side} 在本机无法正常工作，因此没有做任何比较：它连 2×2 矩阵乘法的前向和反向都无法完成（{reason}）。请检查其安装、驱动和插件，然后运行：opdiff doctor {side}"
"In the log this call failed on a GPU ({outcome}).":
  "日志中该调用在 GPU 上失败（{outcome}）。"
"In the log this call began on a GPU, and has no outcome: it may have failed there.":
  "日志中该调用在 GPU 上开始运行，但没有结果记录，可能已经失败。"
"{logged} Here it ran on the CPU, with other kernels, which doesn't show that it is fixed. On the GPU machine, use sides such as --subject paddle@cuda:gpu --reference torch@cuda:cuda.":
  "{logged}此处是在 CPU 上运行的，所用 kernel 不同，不能说明问题已修复。请在 GPU 机器上使用 GPU 构建，例如 --subject paddle@cuda:gpu --reference torch@cuda:cuda。"
"Lines that pass here on the CPU, but did not on a GPU in their log: {count}. That doesn't show that they are fixed.":
  "有 {count} 行在此处的 CPU 上通过，但在日志中未能在 GPU 上通过。这不能说明问题已修复。"
