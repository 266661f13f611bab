import pytest
from support.configurations import HARDWARE, SOFTWARE, amalthea

from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import Hints

OLD = """<swModel>
<tasks name="a" priority="4" stimuli="s?type=Sporadic" preemption="cooperative"><callGraph>
  <graphEntries xsi:type="am:CallSequence">
    <calls xsi:type="am:TaskRunnableCall" runnable="r?type=Runnable"/>
    <calls xsi:type="am:TaskRunnableCall" runnable="r?type=Runnable"/>
  </graphEntries>
</callGraph></tasks>
<runnables name="r"><runnableItems xsi:type="am:RunnableInstructions">
  <default xsi:type="am:InstructionsDeviation"><deviation>
    <lowerBound value="10"/><upperBound value="5000"/>
  </deviation></default>
</runnableItems></runnables></swModel>
<hwModel><coreTypes name="t" instructionsPerCycle="1"/><system>
  <quartzes name="q"><frequency value="2.0E8" unit="Hz"/></quartzes>
  <cores name="c" coreType="t?type=CoreType"><prescaler clockRatio="0.5" quartz="q?type=Quartz"/>
  </cores>
</system></hwModel>
<stimuliModel><stimuli xsi:type="am:Sporadic" name="s"><stimulusDeviation>
  <lowerBound value="700" unit="us"/><upperBound value="800" unit="us"/>
</stimulusDeviation></stimuli></stimuliModel>
"""


def tasks(result):
    vms = result.scenario.to_document()["vms"]
    return {f"{vm}.{name}": task for vm in vms for name, task in vms[vm]["tasks"].items()}


def test_a_model_in_two_files(converted):
    result = converted(sw_amxmi=amalthea(SOFTWARE), hw_amxmi=amalthea(HARDWARE))
    assert tasks(result) == {
        "core0.sense": {"period": "5ms", "cost": "300us", "priority": 7, "releases": ["core0.log"]},
        "core0.log": {"cost": "5us"},
        "core1.act": {
            "period": "5ms",
            "cost": "200us",
            "deadline": "2ms",
            "priority": 3,
            "sections": [{"at": "0ns", "length": "200us"}],
        },
    }
    assert result.scenario.to_document()["chains"]["loop"] == {
        "tasks": ["core0.sense", "core1.act"],
        "communication": "implicit",
        "max_reaction": "20ms",
    }
    assert "accesses to labels and channels take: sense" in " ".join(result.ignored)
    assert "the time that accesses to labels and channels take" in result.scenario.unmodelled


def test_a_task_that_waits_pays_for_what_it_waits_for(converted):
    waiting = 'InterProcessStimulus"/><items xsi:type="am:WaitEvent"/>\n  </activityGraph>'
    software = SOFTWARE.replace('InterProcessStimulus"/>\n  </activityGraph>', waiting)
    found = tasks(converted(m_amxmi=amalthea(software + HARDWARE)))
    assert (found["core0.sense"]["cost"], "core0.log" in found) == ("305us", False)


def test_data_that_flow_backwards_in_a_task_wait_for_its_next_job(converted):
    software = SOFTWARE.replace('entity="read', 'entity="filter').replace('y="drive', 'y="read')
    chain = converted(m_amxmi=amalthea(software + HARDWARE)).scenario.chains["loop"]
    assert chain.tasks == ("core0.sense", "core0.sense")


def test_an_early_release(converted):
    task = tasks(converted(m_amxmi=amalthea(OLD)))["guest.a"]
    assert (task["period"], task["cost"], task["priority"]) == ("700us", "100us", 4)
    assert [(each["kind"], each["length"]) for each in task["sections"]] == [("lock", "50us")]


def test_ticks_need_a_clock(converted):
    with pytest.raises(InputError, match="--unit ticks@"):
        converted(m_amxmi=amalthea(SOFTWARE))
    found = tasks(converted({"hints": Hints(unit=10)}, m_amxmi=amalthea(SOFTWARE)))
    assert found["guest.log"]["cost"] == "10us"
