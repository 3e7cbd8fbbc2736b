//! The course's kernel module: each solution passes, each starting file fails with a hint, and mistakes are named.

use std::fs;
use std::process::Stdio;

use qibemu_course::{Classroom, Folder, LESSONS, Track};
use qibemu_lab::DebianKernel;
use qibemu_suite::{Group, Outcome, TestEnv, assert_contains, tests};

use crate::command::{await_end, qibemu};
use crate::course::{Mistake, assert_named, assert_solved_and_hinted, check, line_of};
use crate::debugging::{gdb, start_for_gdb};

/// For each lesson, part of the first hint that its starting file gets.
const FIRST_HINTS: [&str; 6] = [
    "probe() has returned an error",
    "Call pci_alloc_irq_vectors()",
    "call enable_receiver()",
    "No packet has left",
    "register it as \"own%d\"",
    "Is each request sent back as a response?",
];

const MISTAKES: [Mistake; 22] = [
    (10, "goto release;", "goto disable;", "When pci_iomap() fails, the BAR is still claimed"),
    (10, "error = -ENOMEM;\n\t\tgoto release;", "goto release;", "When pci_iomap() fails, the probe still returns 0"),
    (
        10,
        "pci_disable_device(pdev);\n\tkfree(chip);",
        "pci_disable_device(pdev);",
        "by kzalloc() has not been given back",
    ),
    (11, "pci_set_master(pdev);", "", "Call pci_set_master()"),
    (11, "cancel_work_sync(&chip->link_work);", "", "link_work still runs after stop_interrupts()"),
    (11, "schedule_work(&chip->link_work);", "link_changed(chip, link_state(chip));", "link_changed() may sleep"),
    (
        11,
        "write_reg(chip, IntMask, 0);\n\tfree_irq(pci_irq_vector(chip->pdev, LINK_VECTOR), chip);\n\tcancel_work_sync(&chip->link_work);",
        "cancel_work_sync(&chip->link_work);\n\tfree_irq(pci_irq_vector(chip->pdev, LINK_VECTOR), chip);",
        "cancel it once the handler is freed",
    ),
    (11, "if (error < 0)", "if (error)", "has returned 2"),
    (12, "read_reg(chip, Scratch);", "", "may still be on its way"),
    (11, "return IRQ_NONE;", "return IRQ_HANDLED;", "Return IRQ_NONE"),
    (
        12,
        "dma_sync_single_for_cpu(device, buffer->address, BUFFER_BYTES, DMA_FROM_DEVICE);",
        "",
        "Only dma_sync_single_for_cpu()",
    ),
    (12, "if (rhf & RHF_UseEgrBfr) {", "{", "Look at RHF_UseEgrBfr"),
    (12, "write_reg(chip, RcvCtrl_0, 0);", "", "clear RcvCtrl_0 first"),
    (12, "free_rings(chip, i);", "free_rings(chip, 0);", "by dma_map_single() has not been given back"),
    (13, "spin_lock_irq(&chip->lock);\n\tlist_add", "spin_lock(&chip->lock);\n\tlist_add", "with interrupts on"),
    (13, "\telse\n\t\tlist_del(&query->node);", "", "still on the list"),
    (13, "transaction_of(query->mad) == transaction_of(mad)", "true", "Compare the transactions"),
    (14, "node_guid = cpu_to_be64(chip->guid)", "node_guid = chip->guid", "node_guid is big-endian"),
    (14, "attr->state = IB_PORT_DOWN + state;", "attr->state = IB_PORT_INIT;", "Read the chip at each call"),
    (15, "notify(chip, IB_EVENT_PKEY_CHANGE);", "", "Send IB_EVENT_PKEY_CHANGE"),
    (15, "notify(chip, IB_EVENT_LID_CHANGE);", ";", "Send IB_EVENT_LID_CHANGE"),
    (15, "be16_to_cpu(table[i])", "table[i]", "The table is big-endian"),
];

pub fn group() -> Group {
    let tests = tests![
        the_last_solution_has_an_active_port,
        #[Long]
        solutions_pass_and_starting_files_draw_a_hint,
        #[Long]
        solutions_pass_on_the_latest_kernel,
        #[Long]
        typical_mistakes_are_named,
        #[Long]
        a_handler_that_looks_before_it_acknowledges_misses_a_change,
        #[Long]
        a_crash_has_the_learners_line,
        #[Long]
        gdb_stops_in_the_learners_probe,
    ];
    Group::Separate { name: "course_module", tests }
}

fn classroom(env: &TestEnv, kernel: DebianKernel) -> Outcome<Classroom> {
    Ok(Classroom::new(env.qibemu.clone(), 1, kernel, true)?)
}

fn the_last_solution_has_an_active_port(env: &mut TestEnv) -> Outcome {
    let report = check(&mut classroom(env, DebianKernel::V6_12)?, env, LESSONS[14], &LESSONS[14].solution())?;
    assert!(report.passed && report.output.contains("the link is Active"), "{report:#?}");
    Ok(())
}

fn solutions_pass_and_starting_files_draw_a_hint(env: &mut TestEnv) -> Outcome {
    assert_solved_and_hinted(&mut classroom(env, DebianKernel::V6_12)?, env, Track::Module, &FIRST_HINTS)
}

fn solutions_pass_on_the_latest_kernel(env: &mut TestEnv) -> Outcome {
    let mut classroom = classroom(env, DebianKernel::Latest)?;
    for &lesson in Track::Module.lessons() {
        let report = check(&mut classroom, env, lesson, &lesson.solution())?;
        assert!(report.passed && !report.output.contains("warning"), "{report:#?}");
    }
    Ok(())
}

fn typical_mistakes_are_named(env: &mut TestEnv) -> Outcome {
    assert_named(&mut classroom(env, DebianKernel::V6_12)?, env, &MISTAKES)
}

/// The two are only a few instructions apart, so chance alone would hardly ever show it.
fn a_handler_that_looks_before_it_acknowledges_misses_a_change(env: &mut TestEnv) -> Outcome {
    let source = LESSONS[10]
        .solution()
        .replace("static void follow_link", "static enum link_state seen;\nstatic void follow_link")
        .replace("link_changed(chip, link_state(chip));", "link_changed(chip, seen);")
        .replace("write_reg(chip, ErrClear_0", "seen = link_state(chip);\nwrite_reg(chip, ErrClear_0");
    let report = check(&mut classroom(env, DebianKernel::V6_12)?, env, LESSONS[10], &source)?;
    assert_contains(report.goals.iter().find_map(|it| it.hint.as_deref()).unwrap_or_default(), "Acknowledge first");
    Ok(())
}

fn a_crash_has_the_learners_line(env: &mut TestEnv) -> Outcome {
    let source = LESSONS[9].solution().replace("chip->pdev = pdev;", "chip->pdev->irq = 0;");
    let report = check(&mut classroom(env, DebianKernel::V6_12)?, env, LESSONS[9], &source)?;
    let problem = report.problem.unwrap_or_default();
    assert_contains(&problem, "NULL pointer dereference");
    assert!(problem.ends_with(&format!(" at 10-probe.c:{}", line_of(&source, "->irq = 0"))), "{problem}");
    Ok(())
}

fn gdb_stops_in_the_learners_probe(env: &mut TestEnv) -> Outcome {
    Folder(env.log_dir.join("qibemu-course")).start(LESSONS[10], false)?;
    let typed = env.log_dir.join("typed");
    fs::write(&typed, "modprobe own7322\nexit\n")?;
    let (shell, words) = start_for_gdb(qibemu(env, "learn debug 10").stdin(Stdio::from(fs::File::open(typed)?)))?;
    let session = gdb(env, &words, &["break probe", "continue", "print/x pdev->device", "list", "detach"])?;
    await_end(shell)?.assert(0, &[]);
    for text in ["10-probe.c:", "$1 = 0x7322\n", "struct chip *chip;"] {
        assert_contains(&session.stdout, text);
    }
    Ok(())
}
