; Walks a table of 8-byte words. An entry is: its code, its tasks, its number of cells, and for each
; cell the number of a base address and what to add to that.
;
;   code 0   stop, and return the entry's position
;   code 1   jump to the position in the place of the tasks, unless the cell points to a true byte
;   other    the address of a function, to call with each task's number and the cells

%Shared = type { ptr, ptr, i64, i64 }

define internal void @work(ptr %shared) nounwind {
begin:
  %all = load %Shared, ptr %shared
  %function = extractvalue %Shared %all, 0
  %cells = extractvalue %Shared %all, 1
  %tasks = extractvalue %Shared %all, 2
  %counter = getelementptr %Shared, ptr %shared, i32 0, i32 3
  br label %take
take:
  %task = atomicrmw add ptr %counter, i64 1 monotonic
  %is_left = icmp slt i64 %task, %tasks
  br i1 %is_left, label %do, label %done
do:
  call void %function(i64 %task, ptr %cells)
  br label %take
done:
  ret void
}

define i64 @entry(ptr %table, i64 %start, ptr %bases, i32 %threads, ptr %parallel) nounwind {
begin:
  %cells = alloca [512 x i64], align 64
  %shared = alloca %Shared, align 64
  br label %read
read:
  %position = phi i64 [%start, %begin], [%target, %jump], [%next, %alone], [%next, %together]
  %entry = getelementptr i64, ptr %table, i64 %position
  %head = load { i64, i64, i64 }, ptr %entry
  %code = extractvalue { i64, i64, i64 } %head, 0
  %tasks = extractvalue { i64, i64, i64 } %head, 1
  %count = extractvalue { i64, i64, i64 } %head, 2
  %pairs = getelementptr i64, ptr %entry, i64 3
  %words = shl i64 %count, 1
  %length = add i64 %words, 3
  %next = add i64 %position, %length
  br label %resolve
resolve:
  %n = phi i64 [0, %read], [%following, %cell]
  %has_more = icmp slt i64 %n, %count
  br i1 %has_more, label %cell, label %dispatch
cell:
  %pair_address = getelementptr { i64, i64 }, ptr %pairs, i64 %n
  %pair = load { i64, i64 }, ptr %pair_address
  %number = extractvalue { i64, i64 } %pair, 0
  %added = extractvalue { i64, i64 } %pair, 1
  %base_address = getelementptr i64, ptr %bases, i64 %number
  %base = load i64, ptr %base_address
  %value = add i64 %base, %added
  %cell_address = getelementptr i64, ptr %cells, i64 %n
  store i64 %value, ptr %cell_address
  %following = add i64 %n, 1
  br label %resolve
dispatch:
  switch i64 %code, label %launch [i64 0, label %stop
                                   i64 1, label %jump]
stop:
  ret i64 %position
jump:
  %flag_address = load ptr, ptr %cells
  %flag = load i8, ptr %flag_address
  %holds = icmp ne i8 %flag, 0
  %target = select i1 %holds, i64 %next, i64 %tasks
  br label %read
launch:
  %function = inttoptr i64 %code to ptr
  %with_function = insertvalue %Shared zeroinitializer, ptr %function, 0
  %with_cells = insertvalue %Shared %with_function, ptr %cells, 1
  %with_tasks = insertvalue %Shared %with_cells, i64 %tasks, 2
  store %Shared %with_tasks, ptr %shared
  %one_task = icmp eq i64 %tasks, 1
  %one_thread = icmp eq i32 %threads, 1
  %is_alone = or i1 %one_task, %one_thread
  br i1 %is_alone, label %alone, label %together
alone:
  call void @work(ptr %shared)
  br label %read
together:
  call void %parallel(ptr @work, ptr %shared, i32 %threads, i32 0)
  br label %read
}
