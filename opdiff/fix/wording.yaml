# The sentences of an issue or a pull request. {side} is the one that is to change.

results:
  out: the output
  after: the argument {name}
  grad: the gradient for {name}
  grad2: the second derivative for {name}

# For a finding that has no difference.
verdicts:
  crash:
    title: Fix a crash in {api}
    remedy: The call has to return a result, or raise an error.
  timeout:
    title: Fix a hang in {api}
    remedy: The call has to return a result, or raise an error.
  non-finite:
    title: Fix the NaN or inf that starts in {api}
    remedy: Change the code around this call, so that it gets only inputs for which its result is finite.

# By who is right. A remedy here replaces the others.
right:
  other:
    who: The result of {other} is the right one.
  side:
    who: The result of {side} is the right one, so agreeing with {other} costs accuracy.
    remedy: Nothing has to change in {side}, unless it must agree with {other}.
  both:
    who: Both results can be defended, so to agree with {other} is a choice.
  neither:
    who: Neither result is right.
    remedy: Change the formula so that it gives the true values above.
  undecided:
    who: No experiment showed which result is right.

# By the kind of the mechanism. A remedy here replaces that of the cause.
mechanisms:
  accumulator:
    remedy: Keep the running sum in a wider type, and round only the results. If the quoted code has no sum, it is in a function that it calls, or in the one that applies it to each element.
  narrow:
    remedy: Remove that rounding, so that the value keeps the precision of the result.
  swapped:
    remedy: Put the two back in their order. A kernel that swaps its operands in order to broadcast needs a second functor for that case, with its arguments reversed.
  overwrite:
    remedy: Start the result at zero, and add to it where the code now assigns.
  conjugated:
    remedy: Take the complex conjugate of that value for complex types.
  dropped:
    remedy: Make the loop cover the elements that it leaves out.
  argument:
    remedy: Pass the call's own argument on to the code that computes the result.
  factor:
    remedy: Find the count or the divisor that brings in this factor, and use the one that gives the values of {other}.

# What happens, which also goes into the title; and what a fix has to do.
causes:
  unset-memory:
    topic: some elements are never written
    remedy: Fill the result before the kernel writes to it, or write every element.
  forward-formula:
    topic: the formulas differ
    remedy: Change the formula so that it gives the values of {other}.
  gradient-formula:
    topic: the gradient is not the derivative of the output
    remedy: Make backward return the derivative of what forward computes, for these inputs too.
  second-derivative:
    topic: it is not the derivative of the gradient
    remedy: Make the double backward return the derivative of what backward computes, for these inputs too.
  dtype-kernel:
    topic: the kernel for one dtype is wrong
    remedy: Make the kernel for this dtype compute what those for the other dtypes do.
  layout:
    topic: the result depends on an input's strides
    remedy: Read the input through its strides, or make it contiguous first.
  shape:
    topic: the shapes differ
    remedy: Return the shape that {other} returns.
  missing-gradient:
    topic: a gradient is missing
    remedy: Have backward return this gradient.
  singular-gradient:
    topic: the formula breaks down at a point where the derivative exists
    remedy: Handle this point separately, or rearrange the formula so that it stays finite there.
  conversion:
    topic: a value passes through a type that can't hold it
    remedy: Compute in the input's own type, or in one that holds all its values.
  hidden-constant:
    topic: a threshold or a tie is treated differently
    remedy: Make the rule at this boundary (a constant, a comparison or the rounding of a tie) give the values of {other}.
  known-constant:
    topic: a constant in the code, {n}, changes the result
    remedy: Find the constant {n} in the code. Remove it, or give it the value and the place that it has in {other}.
  masked-output:
    topic: some elements are masked
    remedy: Mask the same elements as {other} does.
  inf-propagation:
    topic: an intermediate value overflows or underflows
    remedy: Rearrange or scale the formula so that no intermediate leaves the range of its type.
  infinite-input:
    topic: infinity is treated differently
    remedy: Test for infinite inputs before the general formula, and return the values of {other}.
  nan-fill:
    topic: a constant is returned in place of NaN
    remedy: Return NaN for these elements, in place of the constant.
  nan-propagation:
    topic: NaN in the input is treated differently
    remedy: Test for NaN first and return the values of {other}; an ordered comparison with NaN is always false.
  precision-loss:
    topic: digits are lost
    remedy: Keep the intermediates in a wider type, or use a form that does not cancel.
  raises:
    topic: only one of the two raises an error
    remedy: Accept or refuse this call as {other} does.
  subgradient:
    topic: a different value is chosen where no derivative exists
    remedy: Choose the values of {other} at these points.
  dtype:
    topic: the dtypes differ
    remedy: Return the dtype that {other} returns.
  signed-zero:
    topic: a zero has the other sign
    remedy: Return the zero with the sign that {other} gives.
  shared-error:
    topic: both have the same error
    remedy: Change the formula so that it gives the true values above.
  rounding:
    topic: the results round differently
    remedy: Do the same operations in the same order and precision as {other}.
  unexplained:
    topic: the values differ
    remedy: The cause was not found. A fix has to give the values of {other}.
