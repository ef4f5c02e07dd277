"In the log this call failed on a GPU ({outcome}).":
  "日志中该调用在 GPU 上失败（{outcome}）。"
"In the log this call began on a GPU, and has no outcome: it may have failed there.":
  "日志中该调用在 GPU 上开始运行，但没有结果记录，可能已经失败。"
"{logged} Now it ran on the CPU, which has other kernels, so this doesn't show that it is fixed. On the GPU machine, use sides such as --subject paddle@cuda:gpu --reference torch@cuda:cuda.":
  "{logged}此处是在 CPU 上运行的，所用 kernel 不同，不能说明问题已修复。请在 GPU 机器上使用 GPU 构建，例如 --subject paddle@cuda:gpu --reference torch@cuda:cuda。"
