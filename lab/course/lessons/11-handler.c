// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Lesson 11: follow the link by interrupts, with a handler and deferred work. */
#include "chip.h"

static void follow_link(struct work_struct *work)
{
	struct chip *chip = container_of(work, struct chip, link_work);

	/* YOURS: tell link_changed() what state the link is in. */
	link_changed(chip, link_state(chip));
	/* END */
}

static irqreturn_t on_link_interrupt(int irq, void *data)
{
	struct chip *chip = data;

	/* YOURS: if the chip has the cause, acknowledge it, leave the rest to the work, and return IRQ_HANDLED. */
	if (read_reg(chip, IntStatus) & IntStatus_Err_0) {
		write_reg(chip, ErrClear_0, ErrStatus_0_IBStatusChanged);
		write_reg(chip, IntClear, IntStatus_Err_0);
		schedule_work(&chip->link_work);
		return IRQ_HANDLED;
	}
	/* END */
	return IRQ_NONE;
}

int start_interrupts(struct chip *chip)
{
	struct pci_dev *pdev = chip->pdev;
	int error;

	INIT_WORK(&chip->link_work, follow_link);
	route(chip, IntStatus_Err_0, LINK_VECTOR);

	/* YOURS: get VECTORS vectors, give LINK_VECTOR its handler, let the chip send messages, and open both masks. */
	error = pci_alloc_irq_vectors(pdev, VECTORS, VECTORS, PCI_IRQ_MSIX);
	if (error < 0)
		return error;
	error = request_irq(pci_irq_vector(pdev, LINK_VECTOR), on_link_interrupt, 0, KBUILD_MODNAME, chip);
	if (error) {
		pci_free_irq_vectors(pdev);
		return error;
	}
	pci_set_master(pdev);
	write_reg(chip, ErrMask_0, ErrStatus_0_IBStatusChanged);
	write_reg(chip, IntMask, IntStatus_Err_0);
	/* END */
	return 0;
}

void stop_interrupts(struct chip *chip)
{
	/* YOURS: silence the chip, then the handler, then the work. Give the vectors back. */
	write_reg(chip, IntMask, 0);
	free_irq(pci_irq_vector(chip->pdev, LINK_VECTOR), chip);
	cancel_work_sync(&chip->link_work);
	pci_free_irq_vectors(chip->pdev);
	/* END */
}
