; Follows a plan: see `runtime/graph/plan.py` for its meaning, and `shortcut.py` for these records.

declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyDict_GetItem(ptr, ptr)
declare ptr @PyObject_GetItem(ptr, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i64 @PyObject_Size(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyBool_FromLong($LONG)
declare ptr @PyErr_Occurred()
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Clear()
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare i32 @run(ptr, ptr, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.abs.i64(i64, i1)
declare i64 @llvm.usub.sat.i64(i64, i64)
declare double @llvm.fabs.f64(double)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

@missing = external global i8
@py_true = external global i8
@exception = external global i8

; A built-in function. `self` is a tuple that begins with the plan's address.
define ptr @follow(ptr %self, ptr %arguments) {
start:
  %boxed = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %address = call i64 @PyLong_AsLongLong(ptr %boxed)
  %plan = inttoptr i64 %address to ptr
  %step_count = load i64, ptr %plan->step_count
  %steps = load ptr, ptr %plan->steps
  %slot_count = load i64, ptr %plan->slot_count
  %initial = load ptr, ptr %plan->slots
  %value_count = add i64 %step_count, 1
  ; Each is a reference of its own, since other threads run while the kernel does.
  %values = alloca ptr, i64 %value_count
  %slots = alloca i64, i64 %slot_count
  %slot_bytes = shl i64 %slot_count, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr %initial, i64 %slot_bytes, i1 false)
  store ptr %arguments, ptr %values
  br label %next

next:
  %done = phi i64 [0, %start], [%taken, %passed]
  %step = getelementptr [$STEP_BYTES x i8], ptr %steps, i64 %done
  %taken = add i64 %done, 1
  %place = getelementptr ptr, ptr %values, i64 %taken
  %fits = call i1 @take_step(ptr %step, ptr %values, ptr %place, ptr %slots)
  br i1 %fits, label %passed, label %decline

passed:
  %more = icmp ult i64 %taken, %step_count
  br i1 %more, label %next, label %admit

admit:
  %admitted = call i1 @counts_fit(ptr %plan, ptr %slots)
  br i1 %admitted, label %launch, label %decline

launch:
  %ran = call ptr @run_all(ptr %plan, ptr %slots)
  br label %finish

decline:
  %declined = call ptr @say_no()
  br label %finish

finish:
  %result = phi ptr [%ran, %launch], [%declined, %decline]
  br label %release

release:
  %held = phi i64 [%taken, %finish], [%fewer, %release]
  %held_place = getelementptr ptr, ptr %values, i64 %held
  %value = load ptr, ptr %held_place
  call void @Py_DecRef(ptr %value)
  %fewer = sub i64 %held, 1
  %any = icmp ne i64 %fewer, 0
  br i1 %any, label %release, label %return

return:
  ret ptr %result
}

; `False`. The long way raises any error again, in better words, but not a KeyboardInterrupt.
define internal ptr @say_no() {
start:
  %error = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %error, null
  br i1 %clean, label %no, label %sort

sort:
  %matches = call i32 @PyErr_ExceptionMatches(ptr @exception)
  %ordinary = icmp ne i32 %matches, 0
  br i1 %ordinary, label %clear, label %raise

clear:
  call void @PyErr_Clear()
  br label %no

no:
  %false = call ptr @PyBool_FromLong($LONG 0)
  ret ptr %false

raise:
  ret ptr null
}

; Only a plan of one launch takes its cube count from the caller. Each axis is below 2**31.
define internal i1 @counts_fit(ptr %plan, ptr %slots) {
  %counts = getelementptr i64, ptr %slots, i64 $COUNT_SLOT
  %limit = load i64, ptr %plan->max_cubes
  %x = load i64, ptr %counts->x
  %y = load i64, ptr %counts->y
  %z = load i64, ptr %counts->z
  %xy = mul i64 %x, %y
  %xyz = mul i64 %xy, %z
  %xy_fits = icmp ule i64 %xy, %limit
  %xyz_fits = icmp ule i64 %xyz, %limit
  %fit = and i1 %xy_fits, %xyz_fits
  ret i1 %fit
}

define internal ptr @run_all(ptr %plan, ptr %slots) {
start:
  %launch_count = load i64, ptr %plan->launch_count
  %launches = load ptr, ptr %plan->launches
  br label %next

next:
  %k = phi i64 [0, %start], [%k.next, %ran]
  %launch = getelementptr [$LAUNCH_BYTES x i8], ptr %launches, i64 %k
  %code = load ptr, ptr %launch->code
  %first_slot = load i64, ptr %launch->first_slot
  %row = getelementptr i64, ptr %slots, i64 %first_slot
  %counts = getelementptr i64, ptr %row, i64 $COUNT_SLOT
  %x = load i64, ptr %counts->x
  %y = load i64, ptr %counts->y
  %z = load i64, ptr %counts->z
  %xy = mul i64 %x, %y
  %cubes = mul i64 %xy, %z
  %status = call i32 @run(ptr %code, ptr %row, i64 %cubes)
  %clean = icmp eq i32 %status, 0
  br i1 %clean, label %ran, label %raise

ran:
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %launch_count
  br i1 %more, label %next, label %done

done:
  call void @Py_IncRef(ptr @py_true)
  ret ptr @py_true

raise:
  ret ptr null
}

; Leaves a new reference, or null, at `place`.
define internal i1 @take_step(ptr %step, ptr %values, ptr %place, ptr %slots) {
start:
  %source = load i64, ptr %step->source
  %is_constant = icmp slt i64 %source, 0
  %earlier = getelementptr ptr, ptr %values, i64 %source
  %from = select i1 %is_constant, ptr %step->constant, ptr %earlier
  %holder = load ptr, ptr %from
  %key = load ptr, ptr %step->key
  %fetch = load i64, ptr %step->fetch
  switch i64 %fetch, label %borrowed [
    i64 $POSITION, label %position
    i64 $ATTRIBUTE, label %attribute
    i64 $ENTRY, label %entry
    i64 $DTYPE, label %dtype
    i64 $ITEM, label %item
  ]

position:
  %index = ptrtoint ptr %key to i64
  %position_value = call ptr @PyTuple_GetItem(ptr %holder, i64 %index)
  br label %borrowed

dtype:
  %array = getelementptr i8, ptr %holder, i64 0
  %dtype_value = load ptr, ptr %array->dtype
  br label %borrowed

item:
  %item_value = call ptr @PyObject_GetItem(ptr %holder, ptr %key)
  br label %fetched

attribute:
  %attribute_value = call ptr @PyObject_GetAttr(ptr %holder, ptr %key)
  br label %fetched

entry:
  %found = call ptr @PyDict_GetItem(ptr %holder, ptr %key)
  %absent = icmp eq ptr %found, null
  %entry_value = select i1 %absent, ptr @missing, ptr %found
  br label %borrowed

borrowed:
  %borrowed_value = phi ptr [%holder, %start], [%entry_value, %entry], [%position_value, %position], [%dtype_value, %dtype]
  call void @Py_IncRef(ptr %borrowed_value)
  br label %fetched

fetched:
  %object = phi ptr [%item_value, %item], [%attribute_value, %attribute], [%borrowed_value, %borrowed]
  store ptr %object, ptr %place
  %failed = icmp eq ptr %object, null
  br i1 %failed, label %no, label %classify

classify:
  %type = load ptr, ptr %object->type
  %wanted = load ptr, ptr %step->exact_type
  %any_type = icmp eq ptr %wanted, null
  %that_type = icmp eq ptr %wanted, %type
  %right_type = or i1 %any_type, %that_type
  br i1 %right_type, label %choose, label %no

choose:
  %test = load i64, ptr %step->test
  %slot_number = load i64, ptr %step->slot
  %slot = getelementptr i64, ptr %slots, i64 %slot_number
  switch i64 %test, label %yes [
    i64 $Same, label %same
    i64 $Length, label %length
    i64 $Integer, label %integer
    i64 $Real, label %real
    i64 $Layout, label %layout
    i64 $NumpyArray, label %numpy
  ]

same:
  %value = load ptr, ptr %step->value
  %identical = icmp eq ptr %value, %object
  br i1 %identical, label %yes, label %differs

differs:
  %accept = load ptr, ptr %step->accept
  %strict = icmp eq ptr %accept, null
  br i1 %strict, label %no, label %ask

ask:
  %answer = call ptr @PyObject_CallOneArg(ptr %accept, ptr %object)
  call void @Py_DecRef(ptr %answer)
  %accepted = icmp eq ptr %answer, @py_true
  ret i1 %accepted

length:
  %size = call i64 @PyObject_Size(ptr %object)
  %wanted_size = load i64, ptr %step->size
  %right_size = icmp eq i64 %size, %wanted_size
  ret i1 %right_size

integer:
  %number = call i64 @PyLong_AsLongLong(ptr %object)
  %base = load i64, ptr %slot
  %sum = add i64 %base, %number
  store i64 %sum, ptr %slot
  %least = load i64, ptr %step->least
  %greatest = load i64, ptr %step->greatest
  %above = icmp sge i64 %number, %least
  %below = icmp sle i64 %number, %greatest
  %within = and i1 %above, %below
  br i1 %within, label %converted, label %no

real:
  %double = call double @PyFloat_AsDouble(ptr %object)
  store double %double, ptr %slot
  %itemsize = load i64, ptr %step->size
  %is_wide = icmp eq i64 %itemsize, 8
  br i1 %is_wide, label %converted, label %narrow

narrow:
  %single = fptrunc double %double to float
  store float %single, ptr %slot
  %magnitude = call double @llvm.fabs.f64(double %double)
  %not_large = fcmp ule double %magnitude, 0x47EFFFFFE0000000
  %infinite = fcmp oeq double %magnitude, 0x7FF0000000000000
  %holds = or i1 %not_large, %infinite
  br i1 %holds, label %converted, label %no

converted:
  ; A conversion that fails gives -1, and sets an exception.
  %error = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %error, null
  ret i1 %clean

layout:
  %previous = getelementptr ptr, ptr %place, i64 -1
  %strides = load ptr, ptr %previous
  %tuples_fit = call i1 @test_tuples(ptr %step, ptr %object, ptr %strides, ptr %slots)
  br i1 %tuples_fit, label %converted, label %no

numpy:
  %array_fits = call i1 @test_numpy(ptr %step, ptr %object, ptr %slots, ptr %slot)
  ret i1 %array_fits

yes:
  ret i1 true

no:
  ret i1 false
}

define internal i1 @test_numpy(ptr %step, ptr %array, ptr %slots, ptr %slot) {
start:
  %data = load i64, ptr %array->data
  %base = load i64, ptr %slot
  %address = add i64 %base, %data
  store i64 %address, ptr %slot
  %mask = load i64, ptr %step->alignment_mask
  %remainder = and i64 %data, %mask
  %wanted_remainder = load i64, ptr %step->remainder
  %aligned = icmp eq i64 %remainder, %wanted_remainder
  %flags = load i32, ptr %array->flags
  %flag_mask = load i32, ptr %step->flag_mask
  %chosen = and i32 %flags, %flag_mask
  %wanted_flags = and i32 %flag_mask, $WRITEABLE
  %usable = icmp eq i32 %chosen, %wanted_flags
  %rank = load i32, ptr %array->rank
  %wanted_rank = load i32, ptr %step->rank
  %right_rank = icmp eq i32 %rank, %wanted_rank
  %sound = and i1 %aligned, %usable
  %plausible = and i1 %sound, %right_rank
  br i1 %plausible, label %measure, label %no

measure:
  %shape = load ptr, ptr %array->shape
  %strides = load ptr, ptr %array->strides
  %fits = call i1 @test_layout(ptr %step, ptr %shape, ptr %strides, ptr %slots)
  ret i1 %fits

no:
  ret i1 false
}

define internal i1 @test_tuples(ptr %step, ptr %shape_tuple, ptr %stride_tuple, ptr %slots) {
start:
  %rank = load i64, ptr %step->rank
  %shape = alloca i64, i64 %rank
  %strides = alloca i64, i64 %rank
  %size = call i64 @PyObject_Size(ptr %shape_tuple)
  %right_rank = icmp eq i64 %size, %rank
  br i1 %right_rank, label %next, label %no

next:
  %k = phi i64 [0, %start], [%k.next, %unbox]
  %more = icmp ult i64 %k, %rank
  br i1 %more, label %unbox, label %measure

unbox:
  call void @unbox(ptr %shape_tuple, ptr %shape, i64 %k)
  call void @unbox(ptr %stride_tuple, ptr %strides, i64 %k)
  %k.next = add i64 %k, 1
  br label %next

measure:
  %fits = call i1 @test_layout(ptr %step, ptr %shape, ptr %strides, ptr %slots)
  ret i1 %fits

no:
  ret i1 false
}

define internal void @unbox(ptr %tuple, ptr %numbers, i64 %k) {
  %boxed = call ptr @PyTuple_GetItem(ptr %tuple, i64 %k)
  %number = call i64 @PyLong_AsLongLong(ptr %boxed)
  %place = getelementptr i64, ptr %numbers, i64 %k
  store i64 %number, ptr %place
  ret void
}

; The strides come in units of `1 << shift` to an element.
define internal i1 @test_layout(ptr %step, ptr %shape, ptr %strides, ptr %slots) {
start:
  %rank = load i64, ptr %step->rank
  %axes = load ptr, ptr %step->axes
  %cap = load i64, ptr %step->cap
  %shift = load i64, ptr %step->shift
  br label %next

next:
  %k = phi i64 [0, %start], [%k.next, %test]
  %size = phi i64 [1, %start], [%size.next, %test]
  %span = phi i64 [1, %start], [%span.next, %test]
  %more = icmp ult i64 %k, %rank
  br i1 %more, label %test, label %yes

test:
  %axis = getelementptr [$AXIS_BYTES x i8], ptr %axes, i64 %k
  %extent_place = getelementptr i64, ptr %shape, i64 %k
  %extent = load i64, ptr %extent_place
  %stride_place = getelementptr i64, ptr %strides, i64 %k
  %raw_stride = load i64, ptr %stride_place
  %stride = ashr i64 %raw_stride, %shift

  %extent_number = load i64, ptr %axis->extent_slot
  %extent_slot = getelementptr i64, ptr %slots, i64 %extent_number
  store i64 %extent, ptr %extent_slot
  %stride_number = load i64, ptr %axis->stride_slot
  %stride_slot = getelementptr i64, ptr %slots, i64 %stride_number
  store i64 %stride, ptr %stride_slot

  %extent_class = call i64 @llvm.umin.i64(i64 %extent, i64 %cap)
  %wanted_extent = load i64, ptr %axis->extent
  %extent_differs = xor i64 %extent_class, %wanted_extent
  %stride_class = call i64 @llvm.umin.i64(i64 %stride, i64 %cap)
  %wanted_stride = load i64, ptr %axis->stride
  %stride_differs = xor i64 %stride_class, %wanted_stride
  %restored = shl i64 %stride, %shift
  %misaligned = xor i64 %restored, %raw_stride

  ; Nothing here overflows unless one of its terms is past 31 bits already.
  %gap = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %gaps = call i64 @llvm.usub.sat.i64(i64 %extent, i64 1)
  %reach = mul i64 %gaps, %gap
  %span.next = add i64 %span, %reach
  %size.next = mul i64 %size, %extent
  %terms = or i64 %extent, %gap
  %totals = or i64 %span.next, %size.next
  %all = or i64 %terms, %totals
  %too_large = lshr i64 %all, 31

  %differs = or i64 %extent_differs, %stride_differs
  %unfit = or i64 %misaligned, %too_large
  %wrong = or i64 %differs, %unfit
  %right = icmp eq i64 %wrong, 0
  %k.next = add i64 %k, 1
  br i1 %right, label %next, label %no

yes:
  ret i1 true

no:
  ret i1 false
}
