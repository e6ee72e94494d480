; Finds the variant of a kernel that a launch runs. It is one module with `pool.ll`.

@three_numbers = private constant [4 x i8] c"nnn\00"

; Launches a kernel. The caller holds the GIL. Nonzero means an exception is set.
; A launch that needs a new choice of variant or a claim goes to `code->decide`: see `module.py`.
define i32 @run(ptr %code, ptr %packed, i64 %cubes) {
start:
  %plan = alloca [2 x i64]
  %pool = getelementptr i8, ptr @pool, i64 0
  %classifier = load ptr, ptr %code->plan
  call void @make_plan(ptr %classifier, ptr %packed, i64 %cubes, ptr %plan)
  %size_class = load i64, ptr %plan->size_class
  %choice = getelementptr [$CHOICE_BYTES x i8], ptr %code->choices, i64 %size_class
  %chosen = load ptr, ptr %choice->variant
  %budget = load i64, ptr %choice->budget
  %has_budget = icmp sgt i64 %budget, 0
  br i1 %has_budget, label %try, label %decide

try:
  %variant = phi ptr [%chosen, %start], [%fallback, %refused]
  %planner = load ptr, ptr %variant->plan
  %planned = icmp eq ptr %planner, %classifier
  br i1 %planned, label %inspect, label %plan_again

plan_again:
  call void @make_plan(ptr %planner, ptr %packed, i64 %cubes, ptr %plan)
  br label %inspect

inspect:
  %steps = load i64, ptr %plan->steps
  %is_valid = icmp sge i64 %steps, 0
  br i1 %is_valid, label %estimate_time, label %refused

refused:
  %fallback = load ptr, ptr %variant->fallback
  %is_made = icmp ne ptr %fallback, null
  br i1 %is_made, label %try, label %decide

estimate_time:
  ; An inline launch keeps the GIL. If no other has claimed an array, none can until it is done.
  %estimate = call i64 @estimate(ptr %variant, i64 %steps)
  %limit = load i64, ptr %variant->inline_limit
  %is_inline = icmp ult i64 %estimate, %limit
  %claims = load i64, ptr %pool->claims
  %unclaimed = icmp eq i64 %claims, 0
  %alone = and i1 %is_inline, %unclaimed
  %atomics = load i64, ptr %variant->has_atomics
  %plain = icmp eq i64 %atomics, 0
  %is_native = or i1 %alone, %plain
  br i1 %is_native, label %launch, label %decide

launch:
  %threads = load i64, ptr %code->max_threads
  br i1 %is_inline, label %untimed, label %timed

untimed:
  %untimed.status = call i32 @execute(ptr %code, ptr %variant, ptr %packed, i64 0, i64 %steps, i64 %threads)
  br label %charge

timed:
  %began = call i64 @clock()
  %timed.status = call i32 @execute(ptr %code, ptr %variant, ptr %packed, i64 0, i64 %steps, i64 %threads)
  %ended = call i64 @clock()
  %elapsed = sub i64 %ended, %began
  br label %charge

charge:
  %status = phi i32 [%untimed.status, %untimed], [%timed.status, %timed]
  %took = phi i64 [%estimate, %untimed], [%elapsed, %timed]
  %before = load i64, ptr %choice->budget
  %after = sub i64 %before, %took
  store i64 %after, ptr %choice->budget
  ret i32 %status

decide:
  %function = load ptr, ptr %code->decide
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %function, ptr @three_numbers, ptr %packed, i64 %cubes, i64 %size_class)
  call void @Py_DecRef(ptr %result)
  %raised = icmp eq ptr %result, null
  %failed = zext i1 %raised to i32
  ret i32 %failed
}

define void @make_plan(ptr %planner, ptr %packed, i64 %cubes, ptr %plan) {
start:
  store i64 %cubes, ptr %plan->steps
  store i64 0, ptr %plan->size_class
  %exists = icmp ne ptr %planner, null
  br i1 %exists, label %call, label %done

call:
  call void %planner(ptr %packed, ptr %plan)
  br label %done

done:
  ret void
}

; The nanoseconds that so many steps should take.
define internal i64 @estimate(ptr %variant, i64 %steps) {
  %cost = load i64, ptr %variant->step_cost
  %counted = call i64 @llvm.umin.i64(i64 %steps, i64 2147483647)
  %picoseconds = mul i64 %cost, %counted
  %total = lshr i64 %picoseconds, 10
  ret i64 %total
}
