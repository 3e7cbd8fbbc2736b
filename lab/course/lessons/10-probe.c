// SPDX-License-Identifier: BSD-3-Clause OR GPL-2.0-only
/* Lesson 10: claim the device and map its BAR, and undo it on every error path. */
#include "chip.h"

static int probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct chip *chip;
	int error = -ENODEV;

	/* YOURS: allocate the chip, enable the device, claim and map its BAR, and call start_chip(). Undo it if one fails. */
	chip = kzalloc(sizeof(*chip), GFP_KERNEL);
	if (!chip)
		return -ENOMEM;
	chip->pdev = pdev;
	pci_set_drvdata(pdev, chip);

	error = pci_enable_device(pdev);
	if (error)
		goto free_chip;
	error = pci_request_regions(pdev, KBUILD_MODNAME);
	if (error)
		goto disable;
	chip->bar = pci_iomap(pdev, 0, 0);
	if (!chip->bar) {
		error = -ENOMEM;
		goto release;
	}
	error = start_chip(chip);
	if (error)
		goto unmap;
	return 0;

unmap:
	pci_iounmap(pdev, chip->bar);
release:
	pci_release_regions(pdev);
disable:
	pci_disable_device(pdev);
free_chip:
	kfree(chip);
	/* END */
	return error;
}

static void remove(struct pci_dev *pdev)
{
	struct chip *chip = pci_get_drvdata(pdev);

	/* YOURS: undo all that probe() has done, the last thing first. */
	stop_chip(chip);
	pci_iounmap(pdev, chip->bar);
	pci_release_regions(pdev);
	pci_disable_device(pdev);
	kfree(chip);
	/* END */
}

static const struct pci_device_id ids[] = { { PCI_DEVICE(0x1077, 0x7322) }, {} };

static struct pci_driver chip_driver = {
	.name = KBUILD_MODNAME,
	.id_table = ids,
	.probe = probe,
	.remove = remove,
	.dev_groups = chip_groups,
};
module_pci_driver(chip_driver);
