; Runs a trace's steps. `runtime/trace.py` gives their meaning, and `dispatcher.py` these records.
; A register holds a number or an object's address, so both are passed as `i64`.

declare i64 @PyTuple_GetItem(i64, i64)
declare i64 @PyDict_GetItem(i64, i64)
declare i64 @PyObject_GetItem(i64, i64)
declare i64 @PyObject_GetAttr(i64, i64)
declare i64 @PyObject_Size(i64)
declare i64 @PyObject_CallOneArg(i64, i64)
declare i64 @PyObject_Vectorcall(i64, ptr, i64, ptr)
declare i64 @PyLong_AsLongLong(i64)
declare i64 @PyLong_FromLongLong(i64)
declare double @PyFloat_AsDouble(i64)
declare ptr @PyErr_Occurred()
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Clear()
declare void @Py_IncRef(i64)
declare void @Py_DecRef(i64)
declare i32 @run(i64, ptr, i64)
declare {i64, i1} @llvm.sadd.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.ssub.with.overflow.i64(i64, i64)
declare {i64, i1} @llvm.smul.with.overflow.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.cttz.i64(i64, i1)
declare double @llvm.fabs.f64(double)

@none = external global i8
@py_true = external global i8
@exception = external global i8

; A built-in function. `self` is a tuple that begins with the program's address.
define i64 @dispatch(i64 %self, ptr %arguments, i64 %argument_count) {
start:
  %value = alloca i64
  %held.var = alloca i64
  %boxed = call i64 @PyTuple_GetItem(i64 %self, i64 0)
  %address = call i64 @PyLong_AsLongLong(i64 %boxed)
  %program = inttoptr i64 %address to ptr
  %steps = load ptr, ptr %program->steps
  %count = load i64, ptr %program->count
  %register_count = add i64 %count, 1
  %registers = alloca i64, i64 %register_count
  ; The references that steps have taken. Other threads run while a kernel does.
  %references = alloca i64, i64 %count
  store i64 0, ptr %registers
  store i64 0, ptr %held.var
  br label %next

next:
  %done = phi i64 [0, %start], [%taken, %passed]
  %taken = add i64 %done, 1
  %step = getelementptr [$STEP_BYTES x i8], ptr %steps, i64 %done
  %a.number = load i32, ptr %step->a
  %a.place = getelementptr i64, ptr %registers, i32 %a.number
  %a.base = load i64, ptr %a.place
  %a.plus = load i64, ptr %step->a_plus
  %a = add i64 %a.base, %a.plus
  %b.number = load i32, ptr %step->b
  %b.place = getelementptr i64, ptr %registers, i32 %b.number
  %b.base = load i64, ptr %b.place
  %b.plus = load i64, ptr %step->b_plus
  %b = add i64 %b.base, %b.plus
  %c = load i64, ptr %step->c
  %op = load i32, ptr %step->op
  store i64 %a, ptr %value
  switch i32 %op, label %guard [
    i32 $ARGUMENT, label %argument
    i32 $ATTRIBUTE, label %attribute
    i32 $ITEM, label %item
    i32 $POSITION, label %position
    i32 $ENTRY, label %entry
    i32 $TYPE, label %type
    i32 $CALL, label %call
    i32 $BOX, label %box
    i32 $UNBOX, label %unbox
    i32 $LENGTH, label %length
    i32 $SAME, label %same
    i32 $WORD, label %word
    i32 $HALF_WORD, label %half_word
    i32 $EXPORT, label %export
    i32 $ADD, label %add
    i32 $SUBTRACT, label %subtract
    i32 $MULTIPLY, label %multiply
    i32 $DIVIDE, label %divide
    i32 $REMAINDER, label %divide
    i32 $LEAST, label %least
    i32 $GREATEST, label %greatest
    i32 $DOUBLE, label %real
    i32 $SINGLE, label %real
    i32 $RUN, label %run
  ]

argument:
  %argument.place = getelementptr i64, ptr %arguments, i64 %a
  %argument.value = load i64, ptr %argument.place
  store i64 %argument.value, ptr %value
  br label %guard

attribute:
  %attribute.value = call i64 @PyObject_GetAttr(i64 %a, i64 %b)
  br label %hold

item:
  %item.value = call i64 @PyObject_GetItem(i64 %a, i64 %b)
  br label %hold

call:
  %call.arguments = getelementptr i64, ptr %registers, i64 %b
  %call.value = call i64 @PyObject_Vectorcall(i64 %a, ptr %call.arguments, i64 %c, ptr null)
  br label %hold

box:
  %box.value = call i64 @PyLong_FromLongLong(i64 %a)
  br label %hold

entry:
  %found = call i64 @PyDict_GetItem(i64 %a, i64 %b)
  %absent = icmp eq i64 %found, 0
  %entry.value = select i1 %absent, i64 %c, i64 %found
  call void @Py_IncRef(i64 %entry.value)
  br label %hold

hold:
  %new = phi i64 [%attribute.value, %attribute], [%item.value, %item], [%call.value, %call], [%box.value, %box], [%entry.value, %entry]
  %held = load i64, ptr %held.var
  %held.place = getelementptr i64, ptr %references, i64 %held
  store i64 %new, ptr %held.place
  %held.next = add i64 %held, 1
  store i64 %held.next, ptr %held.var
  br label %fetched

position:
  %position.value = call i64 @PyTuple_GetItem(i64 %a, i64 %b)
  br label %fetched

fetched:
  %fetched.value = phi i64 [%new, %hold], [%position.value, %position]
  store i64 %fetched.value, ptr %value
  %null = icmp eq i64 %fetched.value, 0
  br i1 %null, label %fail, label %guard

type:
  %object = inttoptr i64 %a to ptr
  %type.value = load i64, ptr %object->type
  store i64 %type.value, ptr %value
  br label %guard

unbox:
  %unbox.value = call i64 @PyLong_AsLongLong(i64 %a)
  br label %counted

length:
  %length.value = call i64 @PyObject_Size(i64 %a)
  br label %counted

counted:
  ; A conversion that fails gives -1, and sets an exception.
  %number = phi i64 [%unbox.value, %unbox], [%length.value, %length]
  store i64 %number, ptr %value
  %suspect = icmp eq i64 %number, -1
  br i1 %suspect, label %converted, label %guard

real:
  %double = call double @PyFloat_AsDouble(i64 %a)
  store double %double, ptr %value
  %wide = icmp eq i32 %op, $DOUBLE
  br i1 %wide, label %converted, label %narrow

narrow:
  %single = fptrunc double %double to float
  %bits = bitcast float %single to i32
  %slot = zext i32 %bits to i64
  store i64 %slot, ptr %value
  %magnitude = call double @llvm.fabs.f64(double %double)
  %not_large = fcmp ule double %magnitude, 0x47EFFFFFE0000000
  %infinite = fcmp oeq double %magnitude, 0x7FF0000000000000
  %fits = or i1 %not_large, %infinite
  br i1 %fits, label %converted, label %fail

converted:
  %error = call ptr @PyErr_Occurred()
  %clean = icmp eq ptr %error, null
  br i1 %clean, label %guard, label %fail

same:
  store i64 1, ptr %value
  %identical = icmp eq i64 %a, %b
  br i1 %identical, label %guard, label %ask

ask:
  %answer = call i64 @PyObject_CallOneArg(i64 %c, i64 %a)
  call void @Py_DecRef(i64 %answer)
  %accepted = icmp eq i64 %answer, ptrtoint (ptr @py_true to i64)
  br i1 %accepted, label %guard, label %fail

word:
  %word.address = add i64 %a, %b
  %word.place = inttoptr i64 %word.address to ptr
  %word.value = load i64, ptr %word.place
  store i64 %word.value, ptr %value
  br label %guard

half_word:
  %half.address = add i64 %a, %b
  %half.place = inttoptr i64 %half.address to ptr
  %half = load i32, ptr %half.place
  %half.value = sext i32 %half to i64
  store i64 %half.value, ptr %value
  br label %guard

export:
  %tensor = alloca [6 x i64]
  %tensor.address = ptrtoint ptr %tensor to i64
  store i64 %tensor.address, ptr %value
  %exporter = inttoptr i64 %b to ptr
  %export.status = call i32 %exporter(i64 %a, ptr %tensor)
  br label %finished

run:
  ; The number of cubes lies just before the packed arguments.
  %cubes.place = getelementptr i64, ptr %registers, i64 %b
  %cubes = load i64, ptr %cubes.place
  %packed = getelementptr i64, ptr %cubes.place, i64 1
  %run.status = call i32 @run(i64 %a, ptr %packed, i64 %cubes)
  br label %finished

finished:
  %status = phi i32 [%export.status, %export], [%run.status, %run]
  %worked = icmp eq i32 %status, 0
  br i1 %worked, label %guard, label %fail

add:
  %sum = call {i64, i1} @llvm.sadd.with.overflow.i64(i64 %a, i64 %b)
  br label %computed

subtract:
  %difference = call {i64, i1} @llvm.ssub.with.overflow.i64(i64 %a, i64 %b)
  br label %computed

multiply:
  %product = call {i64, i1} @llvm.smul.with.overflow.i64(i64 %a, i64 %b)
  br label %computed

computed:
  %pair = phi {i64, i1} [%sum, %add], [%difference, %subtract], [%product, %multiply]
  %exact = extractvalue {i64, i1} %pair, 0
  store i64 %exact, ptr %value
  %overflowed = extractvalue {i64, i1} %pair, 1
  br i1 %overflowed, label %fail, label %guard

divide:
  ; An earlier guard has made sure that the divisor is positive. The quotient rounds down.
  %mask = sub i64 %b, 1
  %other_bits = and i64 %b, %mask
  %is_power = icmp eq i64 %other_bits, 0
  br i1 %is_power, label %shift, label %long_division

shift:
  %zeros = call i64 @llvm.cttz.i64(i64 %b, i1 true)
  %shifted = ashr i64 %a, %zeros
  br label %divided

long_division:
  %truncated = sdiv i64 %a, %b
  %left = srem i64 %a, %b
  %borrow = ashr i64 %left, 63
  %floored = add i64 %truncated, %borrow
  br label %divided

divided:
  %quotient = phi i64 [%shifted, %shift], [%floored, %long_division]
  %whole = mul i64 %quotient, %b
  %remainder = sub i64 %a, %whole
  %divides = icmp eq i32 %op, $DIVIDE
  %divide.value = select i1 %divides, i64 %quotient, i64 %remainder
  store i64 %divide.value, ptr %value
  br label %guard

least:
  %least.value = call i64 @llvm.smin.i64(i64 %a, i64 %b)
  store i64 %least.value, ptr %value
  br label %guard

greatest:
  %greatest.value = call i64 @llvm.smax.i64(i64 %a, i64 %b)
  store i64 %greatest.value, ptr %value
  br label %guard

guard:
  %result = load i64, ptr %value
  %register = getelementptr i64, ptr %registers, i64 %taken
  store i64 %result, ptr %register
  %low = load i64, ptr %step->low
  %high = load i64, ptr %step->high
  %above = icmp sge i64 %result, %low
  %below = icmp sle i64 %result, %high
  %within = and i1 %above, %below
  br i1 %within, label %passed, label %fail

passed:
  %more = icmp ult i64 %taken, %count
  br i1 %more, label %next, label %finish

fail:
  %commit = load i64, ptr %program->commit
  %early = icmp ult i64 %done, %commit
  br i1 %early, label %decline, label %finish

decline:
  ; The slow path raises any error again, with a better message, but not a KeyboardInterrupt.
  %raised = call ptr @PyErr_Occurred()
  %quiet = icmp eq ptr %raised, null
  br i1 %quiet, label %clear, label %sort

sort:
  %matches = call i32 @PyErr_ExceptionMatches(ptr @exception)
  %ordinary = icmp ne i32 %matches, 0
  br i1 %ordinary, label %clear, label %finish

clear:
  call void @PyErr_Clear()
  br label %finish

finish:
  %outcome = phi i64 [%result, %passed], [0, %fail], [0, %sort], [ptrtoint (ptr @none to i64), %clear]
  call void @Py_IncRef(i64 %outcome)
  %all = load i64, ptr %held.var
  br label %release

release:
  %kept = phi i64 [%all, %finish], [%fewer, %drop]
  %any = icmp ne i64 %kept, 0
  br i1 %any, label %drop, label %return

drop:
  %fewer = sub i64 %kept, 1
  %reference.place = getelementptr i64, ptr %references, i64 %fewer
  %reference = load i64, ptr %reference.place
  call void @Py_DecRef(i64 %reference)
  br label %release

return:
  ret i64 %outcome
}
