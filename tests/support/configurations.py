"""Made-up files in the shape of public ones, for the converters' tests and their fuzzing."""

import re
from io import BytesIO

import fdt
from openpyxl import Workbook

TABLE = """Brake controller;;;;;
Task;T [ms];C [µs];D [ms];Prio (1 = highest);Core
fast;1;250,5;0,8;1;Core 1
slow;10;2000;;2;Core 1
log;100;500;;3;Core 2
Total;;2750,5;;;
"""

ROOT_CELL = """#include <jailhouse/cell-config.h>
struct {
    struct jailhouse_system header;
    __u64 cpus[1];
} __attribute__((packed)) config = {
    .header = { .signature = JAILHOUSE_SYSTEM_SIGNATURE, .root_cell = { .name = "board" } },
    .cpus = { 0b1111, },
    .mem_regions = {
        JAILHOUSE_SHMEM_NET_REGIONS(0x7f000000, 0),
        /* RAM */ {
            .size = 0x40000000, .flags = JAILHOUSE_MEM_EXECUTE | JAILHOUSE_MEM_COLORED,
            .colors = 0x00ff,
        },
    },
    .irqchips = { { .pin_base = 32, .pin_bitmap = { [0 ... 1] = 0xffffffff } } },
    .pio_bitmap = { [0/8 ... 0xffff/8] = -1 },
};
"""

CELL = """#include <jailhouse/cell-config.h>
#define UART 54
#ifndef CORE
#define CORE 3
#endif
struct { struct jailhouse_cell_desc cell; __u64 cpus[1]; } __attribute__((packed)) config = {
    .cell.name = "rt" "os",
    .cell.cpu_set_size = sizeof(config.cpus),
    // .cpus = { 0x1 },
    .cpus = { (__u64)(1UL << CORE) },
    .mem_regions = { { .size = 0x10000, .flags = JAILHOUSE_MEM_COLORED, .colors = 0xff00 } },
    .irqchips = { { .pin_base = 32, .pin_bitmap = { 1 << (UART - 32), 0 } } },
};
"""

BAO = """#include <config.h>
VM_IMAGE(linux_image, XSTR(IMAGES/linux.bin));
enum { LINUX, RTOS };
static struct vm_dev_region devices[] = {
    { .pa = 0xff000000, .size = 0x1000, .interrupts = (irqid_t[]) {53} },
    { .interrupt_num = 1, .interrupts = (irqid_t[]) {27} },
};
struct config config = {
    CONFIG_HEADER
    .hyp = { .colors = 0b1 },
    .vmlist_size = 2,
    .vmlist = (struct vm_config[]) {
        [LINUX] = {
            .image = VM_IMAGE_BUILTIN(linux_image, 0x200000),
            .colors = 0x0e,
            .platform.cpu_num = 3,
        },
        [RTOS] = {
            .cpu_affinity = 1 << 1,
#if defined(SHARED)
            .colors = 0xf8,
#else
            .colors = 0xf0,
#endif
            .platform = { .cpu_num = 1, .devs = devices },
        },
    },
};
"""

DEVICE_TREE = """/dts-v1/;
/ {
    #address-cells = <2>;
    cpus {
        cpu0: cpu@0 { device_type = "cpu"; };
        cpu1: cpu@1 { device_type = "cpu"; };
        cpu2: cpu@100 { device_type = "cpu"; };
        cpu3: cpu@101 { device_type = "cpu"; };
    };
    chosen {
        xen,xen-bootargs = "sched=credit dom0_max_vcpus=2 llc-coloring=on dom0-llc-colors=1-3";
        module@0 { compatible = "multiboot,kernel", "multiboot,module"; };
        own: pool { compatible = "xen,cpupool"; cpupool-cpus = <&cpu2 &cpu3>; };
        domU1 {
            compatible = "xen,domain";
            cpus = <(1 + 1)>;
            llc-colors = "4-7";
            domain-cpupool = <&own>;
            vcpu0 { compatible = "xen,vcpu"; id = <0>; hard-affinity = "3"; };
        };
    };
};
&own { cpupool-sched = "null"; };
"""

BOOT_SCRIPT = r"""tftpb 0x1000000 Image
setenv options "dom0_max_vcpus=1 vwfi=native sched=null"
fdt set /chosen \#size-cells <0x2>
fdt set /chosen xen,xen-bootargs "${options}"
fdt mknod /chosen domU0
fdt set /chosen/domU0 compatible "xen,domain"
fdt set /chosen/domU0 cpus <0x2 >
"""

IMAGEBUILDER = """DOM0_KERNEL="Image"  # Linux
NUM_DOMUS=1
DOMU_KERNEL[0]="zephyr.bin"
DOMU_VCPUS[0]=2
"""

ACRN = """<?xml version="1.0"?>
<acrn-config>
  <hv>
    <FEATURES><SCHEDULER>SCHED_BVT</SCHEDULER><RDT><RDT_ENABLED>y</RDT_ENABLED></RDT></FEATURES>
    <CACHE_REGION><CACHE_ALLOCATION><CACHE_LEVEL>3</CACHE_LEVEL>
      <POLICY><VM>service</VM><CLOS_MASK>0x0f</CLOS_MASK></POLICY>
      <POLICY><VM>hmi</VM><CLOS_MASK>0x0f</CLOS_MASK></POLICY>
      <POLICY><VM>plc</VM><CLOS_MASK>0xf0</CLOS_MASK></POLICY>
    </CACHE_ALLOCATION></CACHE_REGION>
  </hv>
  <vm id="0"><load_order>SERVICE_VM</load_order><name>service</name></vm>
  <vm id="1">
    <load_order>POST_LAUNCHED_VM</load_order><name>hmi</name>
    <cpu_affinity><pcpu><pcpu_id>1</pcpu_id></pcpu></cpu_affinity>
  </vm>
  <vm id="2">
    <vm_type>RTVM</vm_type><name>plc</name><lapic_passthrough>y</lapic_passthrough>
    <cpu_affinity><pcpu><pcpu_id>2</pcpu_id></pcpu></cpu_affinity>
    <pci_devs><pci_dev>00:1f.6 Ethernet controller</pci_dev></pci_devs>
  </vm>
</acrn-config>
"""


def amalthea(body):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<am:Amalthea '
        'xmlns:am="http://app4mc.eclipse.org/amalthea/3.0.0" '
        f'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">\n{body}</am:Amalthea>\n'
    )


SOFTWARE = """<swModel>
  <tasks name="sense" stimuli="every+5?type=PeriodicStimulus"><activityGraph>
    <items xsi:type="am:RunnableCall" runnable="read?type=Runnable"/>
    <items xsi:type="am:Switch">
      <entries><items xsi:type="am:RunnableCall" runnable="filter?type=Runnable"/></entries>
      <defaultEntry><items xsi:type="am:Ticks"><default value="100"/></items></defaultEntry>
    </items>
    <items xsi:type="am:InterProcessTrigger" stimulus="done?type=InterProcessStimulus"/>
  </activityGraph></tasks>
  <tasks name="act" preemption="non_preemptive">
    <stimuli xsi:type="am:PeriodicStimulus" href="amlt:/#every+5?type=PeriodicStimulus"/>
    <activityGraph>
      <items xsi:type="am:RunnableCall" runnable="drive?type=Runnable"/>
    </activityGraph>
  </tasks>
  <tasks name="log" stimuli="done?type=InterProcessStimulus">
    <activityGraph><items xsi:type="am:Ticks"><default value="1000"/></items></activityGraph>
  </tasks>
  <runnables name="read"><activityGraph>
    <items xsi:type="am:LabelAccess" data="speed?type=Label" access="read"/>
    <items xsi:type="am:Ticks"><default lowerBound="10000" upperBound="20000"/></items>
  </activityGraph></runnables>
  <runnables name="filter"><activityGraph><items xsi:type="am:Ticks">
    <default value="1"/>
    <extended key="big?type=ProcessingUnitDefinition"><value value="40000"/></extended>
  </items></activityGraph></runnables>
  <runnables name="drive"><activityGraph><items xsi:type="am:ExecutionNeed">
    <needs key="Instructions"><value value="80000"/></needs>
  </items></activityGraph></runnables>
</swModel>
<stimuliModel>
  <stimuli xsi:type="am:PeriodicStimulus" name="every 5"><recurrence value="5" unit="ms"/></stimuli>
  <stimuli xsi:type="am:InterProcessStimulus" name="done"/>
</stimuliModel>
<eventModel>
  <events xsi:type="am:RunnableEvent" name="in" entity="read?type=Runnable"/>
  <events xsi:type="am:RunnableEvent" name="out" entity="drive?type=Runnable"/>
</eventModel>
<constraintsModel>
  <eventChains name="loop" stimulus="in?type=RunnableEvent" response="out?type=RunnableEvent"/>
  <timingConstraints xsi:type="am:EventChainLatencyConstraint" scope="loop?type=EventChain"
    type="Reaction"><maximum value="20" unit="ms"/></timingConstraints>
  <requirements xsi:type="am:ProcessRequirement" process="act?type=Task">
    <limit limitType="UpperLimit" metric="ResponseTime"><limitValue value="2" unit="ms"/></limit>
  </requirements>
</constraintsModel>
"""

HARDWARE = """<hwModel>
  <definitions xsi:type="am:ProcessingUnitDefinition" name="big"
    features="Instructions/two?type=HwFeature"/>
  <featureCategories name="Instructions"><features name="two" value="2.0"/></featureCategories>
  <structures name="chip">
    <modules xsi:type="am:ProcessingUnit" name="Core1"
      definition="big?type=ProcessingUnitDefinition" frequencyDomain="clock?type=FrequencyDomain"/>
    <modules xsi:type="am:ProcessingUnit" name="Core0"
      definition="big?type=ProcessingUnitDefinition" frequencyDomain="clock?type=FrequencyDomain"/>
  </structures>
  <domains xsi:type="am:FrequencyDomain" name="clock">
    <defaultValue value="200" unit="MHz"/>
  </domains>
</hwModel>
<mappingModel>
  <taskAllocation task="sense?type=Task" affinity="Core0?type=ProcessingUnit">
    <schedulingParameters key="priority?type=SchedulingParameterDefinition">
      <value xsi:type="am:IntegerObject" value="7"/>
    </schedulingParameters>
  </taskAllocation>
  <taskAllocation task="act?type=Task" affinity="Core1?type=ProcessingUnit">
    <schedulingParameters priority="3"/>
  </taskAllocation>
</mappingModel>
"""


def workbook(**sheets):
    book, content = Workbook(), BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def blob():
    tree = fdt.FDT()
    tree.header.version = 17
    tree.set_property("xen,xen-bootargs", "dom0_max_vcpus=1 vwfi=native sched=null", "/chosen")
    tree.set_property("compatible", "xen,domain", "/chosen/domU0")
    tree.set_property("cpus", 2, "/chosen/domU0")
    return tree.to_dtb()


def seeds():
    texts = [TABLE, CELL, ROOT_CELL.replace("0xffff/8", "9"), BAO, DEVICE_TREE, BOOT_SCRIPT]
    texts += [IMAGEBUILDER, ACRN, amalthea(SOFTWARE + HARDWARE)]
    return [text.encode() for text in texts] + [blob(), workbook(a=[["T (s)", "C (s)"], [2, 1]])]


def swap_words(content, random):
    """Damage that mostly leaves the syntax whole, and so reaches past the parser."""
    words = re.split(rb"(\w+)", content)
    odd = [b"", b"0", b"-1", b"9" * 25, b"1e400", b"nan", b"1024", b"0x" + b"f" * 16, b"1/0", b"."]
    for _ in range(random.randint(1, 3)):
        words[random.randrange(1, len(words), 2)] = random.choice(random.choice((odd, words[1::2])))
    return b"".join(words)
